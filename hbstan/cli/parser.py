"""The command line's arguments. Nothing heavy is imported here, so `--help` is instant."""

import argparse
import sys
from typing import Any, NoReturn

from hbstan.version import __version__


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print(f"hbstan: error: {message}. See `{self.prog} --help`.", file=sys.stderr)
        raise SystemExit(2)


def build_parser() -> Parser:
    parser = Parser(
        prog="hbstan",
        description="Ready-made hierarchical Bayesian models.",
        epilog=f"example:\n  {_RATES_EXAMPLE}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"hbstan {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in (
        _rates,
        _events,
        _means,
        _lifts,
        _counts,
        _objects,
        _classify,
        _regress,
        _ngram,
        _predict,
        _update,
        _report,
        _setup,
        _doctor,
    ):
        add(commands)
    for command in commands.choices.values():
        command.set_defaults(own_options=frozenset(command._option_string_actions))
    return parser


_RATES_EXAMPLE = "hbstan rates example:surgical --group hospital --successes deaths --trials operations"
_COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
_COLUMN: dict[str, Any] = {"metavar": "COLUMN"}


def _command(commands: Any, name: str, purpose: str, example: str) -> Any:
    layout = argparse.RawDescriptionHelpFormatter
    return commands.add_parser(
        name, help=purpose, description=purpose, epilog=f"example:\n  {example}", formatter_class=layout
    )


def _output(parser: Any) -> Any:
    group = parser.add_argument_group("results")
    group.add_argument("--output", "-o", metavar="PATH", help="write .csv, .tsv or .json; - is CSV on standard output")
    group.add_argument(
        "--format", choices=["table", "csv", "tsv", "json"], help="by default a table, or the output's extension"
    )
    return group


def _results(parser: Any, intervals: bool = True, fits: bool = True) -> None:
    group = _output(parser)
    group.add_argument("--force", action="store_true", help="write results even if the fit failed its checks")
    if intervals:
        group.add_argument("--interval", type=float, default=0.95, metavar="P", help="each one's probability (0.95)")
    if fits:
        _keeping(group)
        group.add_argument("--seed", type=int, metavar="N", help="make the run repeatable")
        group.add_argument("--draws", type=int, default=4000, metavar="N", help="posterior draws (4000)")


def _keeping(parser: Any) -> None:
    parser.add_argument("--report", metavar="HTML", help="write a self-contained report")
    _title(parser)
    parser.add_argument("--save", metavar="MODEL", help="save the fitted model")


def _title(parser: Any) -> None:
    parser.add_argument("--title", metavar="TEXT", help="the report's heading")


def _line_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"takes a whole number of lines, not {text!r}")
    return int(text)


def _file(parser: Any, table: bool = True) -> None:
    tables = "CSV or other delimited text, Excel, Parquet, Stata, SPSS, JSON lines or example:NAME"
    parser.add_argument("file", metavar="FILE", help=f"{tables if table else 'text'}; - for standard input")
    group = parser.add_argument_group("reading the file")
    group.add_argument("--encoding", metavar="NAME", help="of text that is not UTF-8, UTF-16 or Windows-1252")
    group.add_argument("--skip", type=_line_count, metavar="N", help="leave out the first N lines")
    if not table:
        return
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")
    header = group.add_mutually_exclusive_group()
    header.add_argument(
        "--no-header", dest="header_rows", action="store_const", const=0, help="columns are 'column 1', 'column 2'..."
    )
    header.add_argument("--header-rows", type=_line_count, metavar="N", help="the header takes N rows")
    group.add_argument("--transpose", action="store_true", help="swap rows and columns")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    group.add_argument("--where", **several, metavar="COLUMN=VALUE", help="use only these rows; != leaves rows out")
    group.add_argument("--na-values", **several, metavar="TEXT", help="what else stands for a missing value")
    group.add_argument(
        "--missing", choices=["check", "drop"], default="check", help="drop leaves out rows that lack a value in use"
    )
    group.add_argument("--decimal", choices=["point", "comma"], help="the decimal mark")
    group.add_argument(
        "--case", choices=["check", "merge", "keep"], default="check", help="labels that differ only in case or form"
    )
    group.add_argument("--totals", choices=["check", "drop", "keep"], default="check", help="what may be totals")


def _method(parser: Any, *others: str) -> None:
    parser.add_argument("--method", choices=[*others, "nuts", "empirical-bayes"], default=[*others, "nuts"][0])


def _priors(parser: Any, kinds: bool) -> None:
    parser.add_argument("--concentration", type=float, metavar="C", help="fix it; inf is complete pooling")
    parser.add_argument("--pseudocounts", type=float, nargs="+", metavar="N", help="a fixed prior, with no pooling")
    if kinds:
        _method(parser)
        parser.add_argument("--kind", **_COLUMN, help="each group's known kind")
        parser.add_argument("--kinds", default="1", metavar="N", help="the most kinds to find, or learn")
        parser.add_argument("--ignore", **_COLUMNS, default=[], help="columns to leave out")


def _comparisons(parser: Any) -> None:
    group = parser.add_argument_group("comparing groups")
    group.add_argument("--by", **_COLUMN, help="list this outer tier")
    group.add_argument("--best", choices=["high", "low"], help="add the chance of being best, where this is good")
    group.add_argument("--ranks", choices=["high", "low"], help="add ranks, where 1 is best and this is good")
    against = group.add_mutually_exclusive_group()
    against.add_argument("--lift", nargs="+", metavar="BASELINE", help="add lifts over this group, named tier by tier")
    against.add_argument("--difference", nargs="+", metavar="BASELINE", help="add differences from this group")
    group.add_argument(
        "--outliers", type=float, nargs="?", const=0.05, metavar="FDR", help="flag unusual groups (0.05)"
    )
    group.add_argument("--population", action="store_true", help="list the population in place of the groups")


def _groups(parser: Any) -> None:
    """What rates, events and means share."""
    parser.add_argument("--group", **_COLUMNS, required=True, help="labels; several columns nest, outermost first")
    parser.add_argument("--covariates", **_COLUMNS, help="attributes of whole groups")
    parser.add_argument("--categorical", **_COLUMNS, default=[], help="covariates whose numbers are labels")
    parser.add_argument("--prior", metavar="MODEL", help="a saved model of past groups")
    _method(parser, "auto")
    _comparisons(parser)
    _results(parser)
    _file(parser)


def _successes(parser: Any) -> None:
    parser.add_argument(
        "--successes", **_COLUMN, required=True, help="counts or, without --trials, each trial's outcome"
    )
    parser.add_argument("--trials", **_COLUMN, help="the denominators")
    parser.add_argument("--success-value", metavar="VALUE", help="the outcome that counts, unless it is yes, true or 1")


def _rates(commands: Any) -> None:
    parser = _command(commands, "rates", "Rates per group, with small groups borrowing strength.", _RATES_EXAMPLE)
    _successes(parser)
    parser.add_argument("--expected", **_COLUMN, help="counts of events that a risk model expects")
    _priors(parser, kinds=False)
    _groups(parser)


def _events(commands: Any) -> None:
    example = "hbstan events example:pumps --group pump --events failures --exposure thousand_hours"
    parser = _command(commands, "events", "Rates of events over an exposure, or standardised ratios.", example)
    parser.add_argument("--events", **_COLUMN, required=True, help="counts")
    parser.add_argument("--exposure", **_COLUMN, help="such as person-years; by default, each row is 1")
    parser.add_argument("--expected", **_COLUMN, help="events that a risk model expects; alone, for ratios")
    _priors(parser, kinds=False)
    _groups(parser)


def _means(commands: Any) -> None:
    example = "hbstan means example:schools --group school --estimate effect --se se"
    parser = _command(commands, "means", "Means per group, from estimates or from rows.", example)
    parser.add_argument("--estimate", **_COLUMN, help="one or more for each group")
    parser.add_argument("--se", **_COLUMN, help="their standard errors")
    parser.add_argument("--value", **_COLUMN, help="instead, single observations")
    parser.add_argument("--scale", type=float, metavar="SD", help="fix the sd of the groups; 0 is complete pooling")
    _groups(parser)


def _lifts(commands: Any) -> None:
    example = (
        "hbstan lifts example:experiments_simulated --experiment test --arm arm --baseline control "
        "--successes clicks --trials views"
    )
    parser = _command(commands, "lifts", "Each arm's log lift and its standard error, for `means`.", example)
    parser.add_argument("--arm", **_COLUMN, required=True)
    parser.add_argument("--baseline", metavar="ARM", required=True, help="the arm that the others are compared with")
    _successes(parser)
    parser.add_argument("--experiment", **_COLUMNS, default=[], help="each has its own baseline and lifts")
    parser.add_argument("--segment", **_COLUMNS, default=[], help="compare within these, and combine")
    _output(parser)
    _file(parser)


def _counts(commands: Any) -> None:
    parser = _command(
        commands, "counts", "Each group's distribution over levels.", "hbstan counts example:marbles --group bag"
    )
    parser.add_argument("--group", **_COLUMNS, required=True, help="labels; several columns nest, outermost first")
    parser.add_argument("--level", **_COLUMN, help="for long form; without it, the other columns are the levels")
    parser.add_argument("--count", **_COLUMN, help="for long form, unless each row is one observation")
    listed = parser.add_mutually_exclusive_group()
    listed.add_argument("--means", action="store_true", help="give groups x levels of means, without intervals")
    listed.add_argument("--by", **_COLUMN, help="list this outer tier")
    _priors(parser, kinds=True)
    _results(parser)
    _file(parser)


def _objects(commands: Any) -> None:
    example = "hbstan objects example:shape_bias --group category --levels shape=1..10 texture=1..10 colour=1..10"
    parser = _command(commands, "objects", "Which features are alike within categories.", example)
    parser.add_argument("--group", **_COLUMN, help="categories; without it, they are discovered")
    parser.add_argument("--within", **_COLUMNS, default=[], help="the categories' outer groups, outermost first")
    parser.add_argument("--partly-labelled", action="store_true", help="discover the categories that are missing")
    parser.add_argument("--attention", type=int, metavar="N", help="notice only N features, drawn at random")
    parser.add_argument("--features", **_COLUMNS, help="by default, all the other columns")
    parser.add_argument(
        "--levels",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN=VALUES",
        help="as in size=small,large or shape=1..10",
    )
    parser.add_argument("--partition", action="store_true", help="list the kinds, or the discovered categories")
    _priors(parser, kinds=True)
    _results(parser)
    _file(parser)


def _classify(commands: Any) -> None:
    example = "hbstan classify example:house_votes --target party --model naive-bayes --save votes.hbstan"
    parser = _command(commands, "classify", "Fit a classifier, and cross-validate it.", example)
    parser.add_argument("--target", **_COLUMNS, required=True, help="the classes, or a 0/1 column per label")
    models = ["naive-bayes", "multinomial-naive-bayes", "tabular", "softmax", "neural"]
    parser.add_argument("--model", choices=models, help="by default naive-bayes, or its multinomial form for --text")
    parser.add_argument("--method", metavar="NAME", help="the model's own, such as nuts or map (auto)")
    parser.add_argument("--text", **_COLUMNS, help="classify by the words in these columns")
    parser.add_argument("--features", **_COLUMNS, help="by default, all the other columns")
    parser.add_argument("--ignore", **_COLUMNS, default=[], help="columns to leave out, such as identifiers")
    parser.add_argument("--categorical", **_COLUMNS, default=[], help="numbers that are labels")
    parser.add_argument("--weight", **_COLUMN, help="how many rows each stands for")
    parser.add_argument("--hidden", type=int, metavar="N", help="hidden units of the neural model (16)")
    parser.add_argument(
        "--folds", type=int, default=5, metavar="N", help="0 uses the model's own held-out estimate (5)"
    )
    _results(parser, intervals=False)
    _file(parser)


def _regress(commands: Any) -> None:
    example = 'hbstan regress example:flux_simulated --formula "log_flux ~ log_depth + (log_depth | biome/station)"'
    parser = _command(commands, "regress", "Regression with effects that vary over nested or crossed groups.", example)
    parser.add_argument("--formula", help="as in lme4")
    families = ["normal", "student", "binomial", "poisson", "negative_binomial", "ordinal"]
    parser.add_argument("--family", choices=families, default="normal")
    parser.add_argument("--trials", **_COLUMN, help="the binomial's denominators")
    parser.add_argument("--success-value", metavar="VALUE", help="the outcome that counts, unless it is yes/no")
    parser.add_argument("--exposure", **_COLUMN, help="what a count's mean is proportional to")
    parser.add_argument("--se", **_COLUMN, help="known standard errors, for meta-analysis")
    parser.add_argument("--weight", **_COLUMN, help="how many rows each stands for")
    parser.add_argument("--levels", nargs="+", metavar="LEVEL", help="an ordinal outcome's, from lowest to highest")
    parser.add_argument("--response", **_COLUMN, help="without a formula: a continuous response over nested groups")
    parser.add_argument("--group", **_COLUMNS, help="labels; several columns nest, outermost first")
    parser.add_argument("--features", **_COLUMNS, default=[])
    parser.add_argument(
        "--varying", **_COLUMNS | {"nargs": "*"}, help="features whose slopes vary; by default, every numeric one"
    )
    parser.add_argument("--categorical", **_COLUMNS, default=[], help="numbers that are labels")
    parser.add_argument("--sign", nargs="+", default=[], metavar="COLUMN=+|-", help="the overall slope's known sign")
    parser.add_argument("--by", **_COLUMN, help="list this group's effects, or this tier's lines, instead")
    _results(parser)
    _file(parser)


def _ngram(commands: Any) -> None:
    parser = _command(
        commands,
        "ngram",
        "A language model of text with one sequence per line.",
        "hbstan ngram train.txt --order 3 --test held_out.txt",
    )
    parser.add_argument("--order", type=int, default=3, metavar="N")
    parser.add_argument("--characters", action="store_true", help="tokens are characters, not words")
    parser.add_argument("--min-count", type=int, default=1, metavar="N", help="rarer tokens are unknown")
    parser.add_argument("--discount", type=float, metavar="D", help="fix it; 0 is the hierarchical Dirichlet")
    parser.add_argument("--test", metavar="FILE", help="report the perplexity on this text")
    parser.add_argument("--surprisal", action="store_true", help="list each token of --test with its surprisal in bits")
    parser.add_argument("--arpa", metavar="FILE", help="write the model in the ARPA format, for KenLM and others")
    _results(parser)
    _file(parser, table=False)


def _predict(commands: Any) -> None:
    parser = _command(
        commands,
        "predict",
        "Apply a saved model to a file.",
        "hbstan predict votes.hbstan example:house_votes --costs costs.csv",
    )
    parser.add_argument("saved_model", metavar="MODEL")
    parser.add_argument("--costs", metavar="FILE", help="a row per action, then a column per true class")
    parser.add_argument("--keep", **_COLUMNS, default=[], help="columns to copy to the results, such as identifiers")
    parser.add_argument("--allow-new", action="store_true", help="predict for groups that had no data")
    parser.add_argument(
        "--exemplar", metavar="FILE", help="objects of a new category, for which the rows are candidates"
    )
    parser.add_argument("--characters", action="store_true", help="a language model's tokens are characters")
    parser.add_argument("--surprisal", action="store_true", help="a language model's bits for each token")
    _results(parser, fits=False)
    _file(parser)


def _update(commands: Any) -> None:
    example = "hbstan update hospitals.hbstan this_week.csv --save hospitals.hbstan"
    parser = _command(
        commands, "update", "Add data to a saved model of rates, events or means, and fit again.", example
    )
    parser.add_argument("saved_model", metavar="MODEL")
    _comparisons(parser)
    _results(parser, fits=False)
    _keeping(parser)
    _file(parser)


def _report(commands: Any) -> None:
    parser = _command(
        commands, "report", "Write a saved model's HTML report.", "hbstan report votes.hbstan --output votes.html"
    )
    parser.add_argument("saved_model", metavar="MODEL")
    _title(parser)
    parser.add_argument("--output", "-o", metavar="HTML", help="by default, MODEL with .html added")


def _setup(commands: Any) -> None:
    _command(commands, "setup", "Install CmdStan if need be, and build every program now.", "hbstan setup")


def _doctor(commands: Any) -> None:
    _command(commands, "doctor", "Say which programs and toolchain are in use, and what is wrong.", "hbstan doctor")
