"""What every command shares: its options for files, and delivering its results."""

import argparse
import functools
import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from hbstan import budgets
from hbstan.cli.files.ledger import Ledger, Note
from hbstan.cli.files.options import Condition, ReadOptions
from hbstan.cli.files.reader import Reader
from hbstan.cli.files.sources import local_file, open_bytes, text_head
from hbstan.cli.files.writer import write_tables
from hbstan.errors import HbstanError, OptionError, advice
from hbstan.paths import replacing
from hbstan.tables.display import bulleted, printable

FAILED_CHECKS = 3
_FORMATS = {".json": "json", ".tsv": "tsv"}
_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".gz")


def note(message: str) -> None:
    print(f"hbstan: {printable(message)}", file=sys.stderr)


def _condition(text: str) -> Condition:
    column, equals, value = text.partition("=")
    if not equals or not column.removesuffix("!").strip():
        raise OptionError(f"--where takes COLUMN=VALUE or COLUMN!=VALUE, not {text!r}.")
    return Condition(column.removesuffix("!").strip(), value.strip(), negated=column.endswith("!"))


class Session:
    def __init__(self, args: argparse.Namespace, cleanup: ExitStack) -> None:
        self.args = args
        self._local_file = functools.cache(lambda path: local_file(path, cleanup))  # a pipe can be read only once
        self._check_outputs()

    def _check_outputs(self) -> None:
        """Before the work starts, so that none is lost."""
        if getattr(self.args, "title", None) and not getattr(self.args, "report", self.args.command == "report"):
            raise OptionError("--title heads the report, so it needs --report.")
        taken = [
            getattr(self.args, name, None) for name in ("file", "saved_model", "prior", "costs", "test", "exemplar")
        ]
        for name in ("output", "report", "save", "arpa"):
            if (path := getattr(self.args, name, None)) in (None, "-") or (
                os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
            ):
                continue
            if Path(path).is_dir() or not os.access(Path(path).absolute().parent, os.W_OK):
                raise HbstanError(
                    f"Cannot write --{name} {path}: it must be a file in a folder that exists and is writable."
                )
            replaces_its_model = name == "save" and self.args.command == "update"
            others = [other for other in taken if not (replaces_its_model and other is self.args.saved_model)]
            if any(other and Path(other).resolve() == Path(path).resolve() for other in others):
                raise OptionError(f"--{name} {path} would overwrite another file of this command. Choose another name.")
            if name == "output" and Path(path).suffix.lower() in _OTHER_FORMATS:
                raise OptionError(f"--output writes .csv, .tsv or .json, not {Path(path).suffix}.")
            taken.append(path)

    def reader(self, wanted: Sequence[Any], path: str | None = None, note: Note = note) -> Reader:
        """Of the main file, or of another at `path`, to which options about layout and rows do not apply."""
        args = self.args
        decimal = {"point": ".", "comma": ","}.get(args.decimal)
        options = ReadOptions(encoding=args.encoding, decimal=decimal, case=args.case, totals=args.totals)
        if path is None:
            options = replace(
                options,
                sheet=args.sheet,
                skip=args.skip,
                header_rows=args.header_rows,
                transpose=args.transpose,
                where=tuple(map(_condition, args.where)),
                na_values=tuple(text.strip() for text in args.na_values),
                drop_missing=args.missing == "drop",
            )
        return Reader(self._local_file(path or args.file), [name for name in wanted if name is not None], options, note)

    def sequences(self, path: str | None, characters: bool) -> pd.Series:
        """The tokens of each line that has any, by line number, in the main file or in another at `path`."""
        file, ledger = self._local_file(path or self.args.file), Ledger()
        with open_bytes(file) as stream:
            text = stream.read().decode(text_head(file, self.args.encoding, ledger.remark)[1])
        lines = unicodedata.normalize("NFC", text.removeprefix("\ufeff")).splitlines()
        skip = 0 if path else min(self.args.skip or 0, len(lines))
        ledger.leave_out("by --skip", range(1, skip + 1))
        ledger.report(note)
        tokens = {
            number: list(line.strip()) if characters else line.split()
            for number, line in enumerate(lines[skip:], skip + 1)
            if line.strip()
        }
        return pd.Series(tokens, dtype=object).rename_axis("line")

    def sampler_options(self) -> dict[str, Any]:
        return {"random_state": self.args.seed, "n_draws": self.args.draws}

    def model_options(self) -> dict[str, Any]:
        """Those of a pooling model that this command has."""
        args = self.args
        options = {name: getattr(args, name) for name in ("concentration", "pseudocounts", "scale") if name in args}
        if len(options.get("pseudocounts") or []) == 1:
            options["pseudocounts"] = args.pseudocounts[0]
        if "kinds" in args:
            options["kinds"] = int(args.kinds) if args.kinds.isdigit() else args.kinds
        return options | {"method": args.method.replace("-", "_")} | self.sampler_options()

    @property
    def _form(self) -> str:
        output = self.args.output
        return self.args.format or ("table" if output is None else _FORMATS.get(Path(output).suffix.lower(), "csv"))

    def write(self, tables: Iterable[pd.DataFrame], effective_draws: float = budgets.USUAL_DRAWS) -> None:
        if self.args.output in (None, "-"):
            write_tables(tables, sys.stdout, self._form, effective_draws)
        else:
            with replacing(self.args.output) as scratch, open(scratch, "w", encoding="utf-8", newline="") as stream:
                write_tables(tables, stream, self._form, effective_draws)

    @property
    def is_shown(self) -> bool:
        """Whether a person will read the results here, under their verdict and findings."""
        return self._form == "table" and self.args.output is None and self.args.command != "predict"

    def deliver(self, model: Any, tables: Iterable[pd.DataFrame]) -> int:
        """Write what was asked for. A fit that failed its checks replaces no data file unless forced."""
        args, diagnostics = self.args, model.diagnostics(predictive=self.is_shown)
        if getattr(args, "report", None):
            model.report(args.report, title=args.title)
        if not diagnostics.ok:
            note(" ".join([diagnostics.verdict(), *diagnostics.problems]))
            if not args.force:
                report = advice("Pass {} to see what went wrong.", "report")
                note(f"No results were written. Pass --force to have them anyway.{report}")
                return FAILED_CHECKS
            tables = (table.assign(passed_checks=False) for table in tables)
        elif diagnostics.misfits and not self.is_shown:
            note(diagnostics.verdict())
        if getattr(args, "save", None):
            model.save(args.save)
        if self.is_shown:
            _print([diagnostics.verdict(), *diagnostics.problems, f"From {model.fitted_to()}:"])
            print(*bulleted(model.findings()), "", sep="\n")
        self.write(tables, diagnostics.effective_draws)
        if self.is_shown:
            _print(["", " ".join([f"Method: {diagnostics.method}.", *diagnostics.figures()]), *diagnostics.notes])
        return 0 if diagnostics.ok else FAILED_CHECKS


def _print(lines: list[str]) -> None:
    print("\n".join(map(printable, lines)))
