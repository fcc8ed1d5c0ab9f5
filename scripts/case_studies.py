"""Regenerate the case studies, as Markdown with figures.

python scripts/case_studies.py [STUDY ...] [--output docs/studies] [--mnist PATH]
"""

import argparse
from pathlib import Path

import matplotlib
from studies import classifiers, deeper, grammars, multilevel, overhypotheses, rates
from studies.page import Page

STUDIES = {
    study.__name__: study
    for module in (rates, overhypotheses, classifiers, deeper, multilevel, grammars)
    for study in module.STUDIES
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)}; by default, all")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs" / "studies")
    parser.add_argument("--mnist", type=Path, metavar="PATH", help="an .npz, in place of scikit-learn's digits")
    args = parser.parse_args()
    if unknown := set(args.studies) - set(STUDIES):
        parser.error(f"unknown studies: {', '.join(unknown)}")
    matplotlib.use("agg")
    args.output.mkdir(parents=True, exist_ok=True)
    for name in args.studies or STUDIES:
        page = Page(args.output, name, args.mnist)
        STUDIES[name](page)
        print(page.write(STUDIES[name].__doc__ or ""), flush=True)


if __name__ == "__main__":
    main()
