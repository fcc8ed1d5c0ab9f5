"""What a fit found, in a few plain sentences and the user's own column names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Findings:
    title: str  # of the report, unless the user gives one
    sentences: list[str]
    figure: str  # the name of the plot that answers the question
    unreported: tuple[str, ...] = ()  # plots that add too little to be on the page
