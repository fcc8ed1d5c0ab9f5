"""Run a command, and turn whatever goes wrong into a line or two."""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack

from hbstan.cli.parser import build_parser
from hbstan.engine.signals import cleaning_up_first
from hbstan.errors import ConvergenceWarning, DataWarning, HbstanError, MissingValueError, advice, worded_for_command

_MODULES = {
    **dict.fromkeys(("rates", "events", "means", "lifts"), "groups"),
    **dict.fromkeys(("counts", "objects", "ngram"), "fit"),
    **dict.fromkeys(("predict", "update", "report"), "saved"),
    "classify": "classify",
    "regress": "regress",
}


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace", **({} if sys.stdout.isatty() else {"encoding": "utf-8"}))
    with worded_for_command(args.own_options):
        return _status_of(args)


def _status_of(args: argparse.Namespace) -> int:
    try:
        with cleaning_up_first(), ExitStack() as cleanup, warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the command says so itself
            warnings.simplefilter("ignore", DataWarning)  # the reader has dealt with totals
            status = _run(args, cleanup)
            sys.stdout.flush()
            return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("HBSTAN_DEBUG"):
            raise
        print(f"hbstan: error: {_message(error)}", file=sys.stderr)
        return 1


def _run(args: argparse.Namespace, cleanup: ExitStack) -> int:
    if args.command in ("setup", "doctor"):
        return getattr(importlib.import_module("hbstan.cli.installation"), args.command)()
    from hbstan.cli.session import Session

    if args.command == "report":
        args.output = args.output or f"{args.saved_model}.html"
    module = importlib.import_module(f"hbstan.cli.{_MODULES[args.command]}")
    return getattr(module, args.command)(Session(args, cleanup))


def _message(error: Exception) -> str:
    from hbstan.paths import is_out_of_room, no_room
    from hbstan.tables.display import printable

    if isinstance(error, HbstanError):
        remedy = advice("To leave out such rows, pass {} drop.", "missing") * isinstance(error, MissingValueError)
        message = f"{error}{remedy}"
    elif is_out_of_room(error):
        message = no_room()
    elif isinstance(error, OSError) and error.filename:
        message = f"Cannot read {error.filename}: {error.strerror}."
    elif isinstance(error, UnicodeError) or str(error).startswith("unknown encoding"):
        message = f"Cannot decode the file ({error}). Name its encoding, as in --encoding windows-1252."
    elif isinstance(error, EOFError | OSError) or type(error).__module__.split(".")[0] in ("pyarrow", "zlib", "_csv"):
        message = f"The file is damaged or cut short ({str(error).splitlines()[0][:200]})."
    else:
        message = f"Unexpected {type(error).__name__}: {error}. Set HBSTAN_DEBUG=1 for details, and please report it."
    return "\n".join(map(printable, message.splitlines()))
