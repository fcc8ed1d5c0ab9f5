"""Account for whatever in a file is left out or reinterpreted, in one line for each kind of thing."""

from collections import Counter
from collections.abc import Callable, Sequence

from hbstan.arrays import Array

Note = Callable[[str], None]
_EXAMPLES = 5


class Ledger:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], list[str]] = {}
        self._remarks: dict[str, dict[str, None]] = {}

    def leave_out(self, reason: str, places: Sequence[object] | Array, unit: str = "line") -> None:
        """`reason` continues "Left out 3 lines"."""
        if len(places):
            self._counts[reason, unit] += len(places)
            examples = self._examples.setdefault((reason, unit), [])
            examples += map(str, places[: _EXAMPLES - len(examples)])

    def remark(self, heading: str, example: str = "") -> None:
        self._remarks.setdefault(heading, {})[example] = None

    def report(self, note: Note) -> None:
        for heading, examples in self._remarks.items():
            note(f"{heading}: {_listed(list(examples), len(examples))}" if any(examples) else heading)
        for (reason, unit), count in self._counts.items():
            note(
                f"Left out {count:,} {unit}{'s' * (count > 1)} {reason}: {_listed(self._examples[reason, unit], count)}"
            )


def _listed(examples: list[str], count: int) -> str:
    return ", ".join(examples[:_EXAMPLES]) + (f" and {count - _EXAMPLES:,} more." if count > _EXAMPLES else ".")
