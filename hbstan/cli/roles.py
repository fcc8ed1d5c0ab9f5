"""Which of a file's columns a command reads, and as what."""

from typing import Any

from hbstan.cli.files.columns import Role
from hbstan.cli.files.reader import Reader
from hbstan.cli.session import Session
from hbstan.errors import OptionError


def roles_of(**columns: Any) -> dict[Any, Any]:
    """`{column: role}` from `role=columns`, skipping options that were not given."""
    listed = {role: names if isinstance(names, list) else [names] for role, names in columns.items()}
    return {name: role for role, names in listed.items() for name in names if name is not None}


def rate_roles(group: list[Any], successes: Any, trials: Any, expected: Any) -> dict[Any, Role]:
    outcome = {"count": [successes, trials]} if trials is not None else {"outcome": successes}
    return roles_of(label=group, **outcome, number=expected)


def chosen_features(session: Session, reader: Reader, used: list[Any]) -> list[str]:
    ignored = {reader.position(name) for name in session.args.ignore}
    names = getattr(session.args, "features", None) or reader.others([name for name in used if name is not None])
    return [name for name in names if reader.position(name) not in ignored]


def feature_roles(session: Session, reader: Reader, features: list[str]) -> dict[Any, Role]:
    forced = {reader.position(name) for name in session.args.categorical}
    return {name: "category" if reader.position(name) in forced else "feature" for name in features}


def pairs(option: str, texts: list[str]) -> list[tuple[str, str]]:
    for text in texts:
        if "=" not in text:
            raise OptionError(f"{option} takes COLUMN=VALUE, not {text!r}.")
    return [text.partition("=")[::2] for text in texts]
