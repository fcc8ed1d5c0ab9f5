"""What every command shares: its options for files, and delivering its results."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from hbstan.cli.parser import for_the_shell
from hbstan.errors import HbstanError, OptionError
from hbstan.files.reader import Reader, ReadOptions
from hbstan.files.sources import local_file, open_bytes, text_head
from hbstan.files.writer import write_tables
from hbstan.paths import replacing
from hbstan.tables.display import printable

FAILED_CHECKS = 3
_FORMATS = {".json": "json", ".tsv": "tsv"}
_OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".gz")


def note(message: str) -> None:
    print(f"hbstan: {printable(message)}", file=sys.stderr)


class Session:
    def __init__(self, args: argparse.Namespace, cleanup: ExitStack) -> None:
        self.args, self.cleanup = args, cleanup
        self._check_outputs()

    def _check_outputs(self) -> None:
        """Before the work starts, so that none is lost."""
        given = vars(self.args)
        taken = [given.get(name) for name in ("file", "saved_model", "costs", "test", "exemplar")]
        for name in ("output", "report", "save"):
            if (path := given.get(name)) in (None, "-") or (
                os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
            ):
                continue
            if Path(path).is_dir() or not os.access(Path(path).absolute().parent, os.W_OK):
                raise HbstanError(
                    f"Cannot write --{name} {path}: it must be a file in a folder that exists and is writable."
                )
            if any(other and Path(other).resolve() == Path(path).resolve() for other in taken):
                raise OptionError(f"--{name} {path} would overwrite another file of this command. Choose another name.")
            if name == "output" and Path(path).suffix.lower() in _OTHER_FORMATS:
                raise OptionError(f"--output writes .csv, .tsv or .json, not {Path(path).suffix}.")
            taken.append(path)

    def reader(self, wanted: Sequence[Any], path: str | None = None) -> Reader:
        args = self.args
        decimal = {"point": ".", "comma": ","}.get(args.decimal)
        options = ReadOptions(args.encoding, None if path else args.sheet, decimal, args.case, args.totals)
        return Reader(
            local_file(path or args.file, self.cleanup), [name for name in wanted if name is not None], options, note
        )

    def sequences(self, path: str, characters: bool) -> pd.Series:
        """The tokens of each line that has any, by line number."""
        file = local_file(path, self.cleanup)
        with open_bytes(file) as stream:
            lines = (
                stream.read().decode(text_head(file, self.args.encoding, note)[1]).removeprefix("\ufeff").splitlines()
            )
        tokens = {
            number: list(line.strip()) if characters else line.split()
            for number, line in enumerate(lines, 1)
            if line.strip()
        }
        return pd.Series(tokens, dtype=object).rename_axis("line")

    def sampler_options(self) -> dict[str, Any]:
        return {"random_state": self.args.seed, "n_draws": self.args.draws}

    def deliver(self, model: Any, tables: Iterable[pd.DataFrame]) -> int:
        """Write what was asked for. A fit that failed its checks replaces no data file unless forced."""
        args, diagnostics = self.args, model.diagnostics()
        form = args.format or (
            "table" if args.output is None else _FORMATS.get(Path(args.output).suffix.lower(), "csv")
        )
        if getattr(args, "report", None):
            model.report(args.report)
        if not diagnostics.ok:
            note(for_the_shell(" ".join([diagnostics.verdict(), *diagnostics.problems])))
            if not args.force:
                note("No results were written. Pass --force to have them anyway, or --report to see what went wrong.")
                return FAILED_CHECKS
            tables = (table.assign(passed_checks=False) for table in tables)
        if getattr(args, "save", None):
            model.save(args.save)
        if args.output in (None, "-"):
            write_tables(tables, sys.stdout, form)
        else:
            with replacing(args.output) as scratch, open(scratch, "w", encoding="utf-8", newline="") as stream:
                write_tables(tables, stream, form)
        if form == "table" and args.output is None and args.command != "predict":
            print(
                f"\n{printable(model._heading().fitted_to)}.\n"
                + "\n".join(map(printable, repr(diagnostics).splitlines()))
            )
        return 0 if diagnostics.ok else FAILED_CHECKS
