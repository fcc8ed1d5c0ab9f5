"""What the user has said about a file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Condition:
    """Keep the rows where a column has a value or, if `negated`, any other."""

    column: str
    value: str
    negated: bool = False


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    case: str = "check"
    totals: str = "check"
    skip: int | None = None  # given, it also says which of several tables to read
    header_rows: int | None = None  # given, the header is not checked against the rows
    transpose: bool = False
    where: tuple[Condition, ...] = ()
    na_values: tuple[str, ...] = ()
    drop_missing: bool = False
