"""Time hbstan, beside its peers where it has any. Run nothing else meanwhile.

pip install ".[bench]"
python scripts/benchmark.py [JOB ...]
"""

import argparse
import secrets
import warnings
from pathlib import Path

from benchmarks import against_peers, footprints, grammars, league, multilevel, ngrams, operations, workloads
from benchmarks.timing import row

from hbstan.engine.build import build_all

TABLES = {
    ("Job", "Tool", "Seconds", "Effective draws a second", "hbstan's lead"): (
        *against_peers.SAMPLERS,
        multilevel.multilevel,
    ),
    ("Job", "Tool", "Fit", "Predict", "Accuracy", "Log loss"): against_peers.PREDICTORS,
    ("Job", "Seconds", "Peak GB", "Result"): (*footprints.JOBS, multilevel.crossed, *ngrams.JOBS),
    grammars.HEADER: (grammars.grammars,),
    league.HEADER: (league.league,),
    operations.HEADER: (operations.operations,),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [job.__name__ for jobs in TABLES.values() for job in jobs]
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(names)}; by default, all")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="of the simulated data; fresh by default"
    )
    parser.add_argument("--models", nargs="+", choices=list(workloads.WORKLOADS), help="for the operations job")
    parser.add_argument("--tools", nargs="+", choices=list(league.TOOLS), help="for the league job")
    parser.add_argument("--halves", nargs="+", choices=list(league.HALVES), help="for the league job")
    parser.add_argument("--limit", type=float, default=90, help="seconds after which a peer is stopped (90)")
    for name in ("kidney", "mnist", "letter", "fortunes"):
        parser.add_argument(f"--{name}", type=Path, metavar="PATH", help="real data in place of a stand-in")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(names):
        parser.error(f"unknown jobs: {', '.join(unknown)}")
    warnings.filterwarnings("ignore", module="sklearn")
    print(f"Seed {args.seed}; programs: {', '.join(build_all())}")
    for header, jobs in TABLES.items():
        chosen = [job for job in jobs if job.__name__ in (args.jobs or names)]
        if chosen:
            row(*header)
        for job in chosen:
            job(args)


if __name__ == "__main__":
    main()
