"""Which of a file's columns a command reads, and as what."""

from typing import Any

from hbstan.cli.files.columns import Role
from hbstan.cli.files.reader import Reader
from hbstan.cli.session import Session
from hbstan.errors import OptionError
from hbstan.tables.groups import GroupColumns


def roles_of(**columns: Any) -> dict[Any, Any]:
    """`{column: role}` from `role=columns`, skipping options that were not given."""
    listed = {role: names if isinstance(names, list) else [names] for role, names in columns.items()}
    return {name: role for role, names in listed.items() for name in names if name is not None}


_OUTCOME_ROLES: dict[str, Role] = {
    "successes": "count",
    "trials": "count",
    "events": "count",
    "exposure": "weight",
    "expected": "number",
    "estimate": "number",
    "se": "number",
    "value": "measure",
}


def group_roles(columns: GroupColumns) -> dict[Any, Role]:
    """Of the labels and the outcomes of rates, events or means."""
    outcomes = columns.outcomes()
    roles = {name: _OUTCOME_ROLES[role] for role, name in outcomes.items()}
    if "successes" in outcomes and "trials" not in outcomes:
        roles[outcomes["successes"]] = "outcome"
    return roles_of(label=columns.group) | roles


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
