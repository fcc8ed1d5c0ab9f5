"""Run every model that needs no PyTorch, and every Stan program and command of the installed hbstan, once.

This shows that an installation is whole. Whether the answers are right is for the tests.
"""

import argparse
import contextlib
import io
import shlex
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import hbstan as hb
from hbstan.cli.main import main as run_command
from hbstan.cli.parser import build_parser
from hbstan.engine.build import executable
from hbstan.engine.programs import prebuilt_folder, program_names
from hbstan.models import MODULES

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from fitted import CASES, SURGICAL, TEXT  # noqa: E402

RATES = "--group hospital --successes deaths --trials operations"
COMMANDS = [
    "setup",
    "doctor",
    f"rates example:surgical {RATES} --seed 1 --save rates.hbstan",
    "update rates.hbstan example:surgical",
    "report rates.hbstan",
    "events example:pumps --group pump --events failures --exposure thousand_hours --seed 1",
    "means example:schools --group school --estimate effect --se se --seed 1",
    "lifts example:experiments_simulated --experiment test --arm arm --baseline control --successes clicks "
    "--trials views",
    "counts example:marbles --group bag --seed 1",
    "objects example:shape_bias --group category --seed 1",
    "classify example:house_votes --target party --folds 2 --seed 1 --save votes.hbstan",
    "predict votes.hbstan example:house_votes",
    "regress example:flux_simulated --formula 'log_flux ~ log_depth + (1 | station)' --seed 1",
    "ngram text.txt --order 2 --test text.txt --seed 1",
]
WITHOUT_PYTORCH = {name: case for name, case in CASES.items() if case.model != "ImageClassifier"}
AMBIGUOUS = {"rules": "S -> S S | 'a' | 'b' | 'a' 'b'", "sentences": [["a", "b"], ["a", "b", "a"], ["b"], ["a"]] * 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--prebuilt", action="store_true", help="fail unless every program is the wheel's own")
    parser.add_argument("--baseline", action="store_true", help="act as a processor without AVX2")
    parser.add_argument("--extras", action="store_true", help="use Dask, SPSS and Excel too, the last by openpyxl")
    args = parser.parse_args()
    warnings.simplefilter("error", hb.ConvergenceWarning)
    used = {}
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(
            mock.patch("hbstan.engine.run.executable", lambda name: used.setdefault(name, executable(name)))
        )
        if args.baseline:
            stack.enter_context(mock.patch("hbstan.machine.instruction_sets", frozenset))
        models()
        commands()
        formats(args.extras)
    assert sorted(used) == program_names(), f"only these programs ran: {sorted(used)}"
    assert not args.prebuilt or {path.parent for path in used.values()} == {prebuilt_folder()}, used
    n_models = len({case.model for case in WITHOUT_PYTORCH.values()})
    print(f"{n_models} models, {len(used)} programs and {len(COMMANDS)} commands ran, from {hb.__path__[0]}")


def models() -> None:
    assert {case.model for case in CASES.values()} == set(MODULES)
    for name, case in WITHOUT_PYTORCH.items():
        print(name, flush=True)
        model = case.fit(random_state=1)
        predicted = np.ravel(case.predict(model))
        assert np.isfinite(predicted).all() and len(model.summary()) and "posterior" in model.to_arviz()
        model.save("model")
        np.testing.assert_array_equal(np.ravel(case.predict(hb.load("model"))), predicted)
    # The defaults above leave these three programs unused.
    for name, options in {"softmax": {}, "neural": {"hidden": 1, "scale": 1}}.items():
        assert np.isfinite(CASES[name].predict(CASES[name].fit(method="nuts", random_state=1, **options))).all(
            axis=None
        )
    assert hb.Grammar(rules=AMBIGUOUS["rules"], random_state=1).fit(AMBIGUOUS["sentences"]).diagnostics().ok


def output_of(command: str) -> str:
    print("hbstan", command, flush=True)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = run_command(shlex.split(command))
    assert status == 0, out.getvalue() + err.getvalue()
    return out.getvalue()


def commands() -> None:
    assert {command.split()[0] for command in COMMANDS} == set(build_parser()._subparsers._group_actions[0].choices)
    Path("text.txt").write_text("\n".join(map(" ".join, TEXT)))
    for command in COMMANDS:
        output_of(command)
    assert "<h1" in Path("rates.hbstan.html").read_text(encoding="utf-8")


def formats(extras: bool) -> None:
    """Each reader gives the same counts. The labels' stray spaces are cleaned only if they arrive as text."""
    table = hb.example("surgical")
    padded = table.assign(hospital=table["hospital"] + " ")
    writers = {
        "csv": padded.to_csv,
        "parquet": padded.to_parquet,
        "dta": lambda path, index: padded.to_stata(path, write_index=index),
    }
    if extras:
        import dask.dataframe
        import pyreadstat

        writers |= {"xlsx": padded.to_excel, "sav": lambda path, index: pyreadstat.write_sav(padded, path)}
        sources = (table, dask.dataframe.from_pandas(table, npartitions=3))
        rates = [hb.HierarchicalBeta(method="empirical_bayes").fit(each, **SURGICAL).predict() for each in sources]
        pd.testing.assert_series_equal(*rates, check_index_type=False)  # Dask has its own type of text
    for extension, write in writers.items():
        write(f"table.{extension}", index=False)
        output = output_of(f"rates table.{extension} {RATES} --method empirical-bayes -o -")
        read = pd.read_csv(io.StringIO(output), index_col="hospital")
        assert read["trials"].to_dict() == table.set_index("hospital")["operations"].to_dict()


if __name__ == "__main__":
    main()
