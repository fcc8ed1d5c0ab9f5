"""The n-gram model on the King James Bible and on random DNA, beside modified Kneser-Ney and KenLM."""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from benchmarks.footprints import SETUP
from benchmarks.timing import measured, once, row

import hbstan as hb

type Gram = tuple[str, ...]
_FIT = """
import time
from benchmarks.ngrams import verses
train = verses()[0]
hb.NGramModel().fit(["ACGT"])
start = time.perf_counter()
model = hb.NGramModel(min_count=2).fit(train)
print(time.perf_counter() - start)
model.save({!r})
"""
_KENLM = """
import json, sys, kenlm
model = kenlm.Model(sys.argv[1])
print(json.dumps([score for line in sys.stdin for score, _, _ in model.full_scores(line)]))
"""


def verses() -> tuple[list[list[str]], list[list[str]]]:
    """Words in lower case and marks of punctuation. Every tenth verse is held out."""
    lines = subprocess.check_output(["bible", "-f", "Gen1:1-Rev22:21"], text=True).lower().splitlines()
    tokens = [re.findall(r"[a-z]+|[^a-z\s]", line.partition(" ")[2]) for line in lines]
    return [verse for number, verse in enumerate(tokens) if number % 10 != 9], tokens[9::10]


class KneserNey:
    """Interpolated modified Kneser-Ney, with three discounts for each order by Chen and Goodman's formula."""

    def __init__(self, text: list[list[str]], vocabulary: set[str], order: int = 3) -> None:
        self.vocabulary, self.order = vocabulary, order
        self.counts = Counter(self._grams(text))
        for length in range(order, 1, -1):
            # A shorter n-gram counts the different tokens that came before it.
            self.counts.update([gram[1:] for gram in self.counts if len(gram) == length])
        self.discounts = {length: self._discounts(length) for length in range(1, order + 1)}
        self.total: Counter[Gram] = Counter()
        self.freed: defaultdict[Gram, float] = defaultdict(float)
        for gram, count in self.counts.items():
            self.total[gram[:-1]] += count
            self.freed[gram[:-1]] += self.discounts[len(gram)][min(count, 3)]

    def _grams(self, text: list[list[str]]) -> list[Gram]:
        """With one start marker, so that a line's first tokens are shorter n-grams, which keep their own counts."""
        lines = (["<s>", *(word if word in self.vocabulary else "<unk>" for word in line), "</s>"] for line in text)
        return [tuple(line[max(end - self.order, 0) : end]) for line in lines for end in range(2, len(line) + 1)]

    def _discounts(self, length: int) -> list[float]:
        n = Counter(count for gram, count in self.counts.items() if len(gram) == length)
        y = n[1] / (n[1] + 2 * n[2])
        return [0, *(k - (k + 1) * y * n[k + 1] / n[k] for k in (1, 2, 3))]

    def probability(self, gram: Gram) -> float:
        shorter = self.probability(gram[1:]) if len(gram) > 1 else 1 / len(self.vocabulary)
        if not (total := self.total[gram[:-1]]):
            return shorter
        count = self.counts[gram]
        return (count - self.discounts[len(gram)][min(count, 3)] + self.freed[gram[:-1]] * shorter) / total

    def surprisal(self, text: list[list[str]]) -> np.ndarray:
        return -np.log2([self.probability(gram) for gram in self._grams(text)])


def bible(args: argparse.Namespace) -> None:
    """Needs Debian's bible-kjv, and for the last row kenlm, which KENLM_PYTHON may name another Python for."""
    if not shutil.which("bible"):
        return row("King James Bible", "", "", "skipped: install bible-kjv")
    train, test = verses()
    with tempfile.TemporaryDirectory() as folder:
        saved, arpa = f"{folder}/bible.hbstan", Path(folder, "bible.arpa")
        _, peak, seconds = measured("-c", SETUP + _FIT.format(saved))
        model = hb.load(saved)
        ours = model.surprisal(test)["surprisal"]
        result = f"perplexity {2 ** ours.mean():.2f}; passed: {model.diagnostics().ok}"
        row(f"Bible trigrams, {model.fitted_to()}", float(seconds), peak, result)
        seconds, rival = once(lambda: KneserNey(train, set(model.vocabulary_)))
        theirs = rival.surprisal(test)
        gains = (theirs - ours).groupby("sequence").sum()
        lead = f"{gains.mean():.3f} +- {gains.sem():.3f} bits a verse worse"
        row("modified Kneser-Ney", seconds, "", f"perplexity {2 ** theirs.mean():.2f}; {lead}")
        seconds = once(lambda: model.to_arpa(arpa))[0]
        row(
            "to_arpa",
            seconds,
            "",
            _kenlm_agreement(os.environ.get("KENLM_PYTHON", sys.executable), arpa, test, ours.to_numpy()),
        )


def _kenlm_agreement(python: str, arpa: Path, text: list[list[str]], surprisal: np.ndarray) -> str:
    lines = "".join(" ".join(line) + "\n" for line in text)
    scored = subprocess.run([python, "-c", _KENLM, arpa], input=lines, capture_output=True, text=True)
    if scored.returncode:
        return f"kenlm failed: {scored.stderr.splitlines()[-1]}"
    difference = np.abs(np.array(json.loads(scored.stdout)) + surprisal * math.log10(2)).max()
    return f"kenlm's log10 scores of {len(surprisal):,} tokens differ by at most {difference:.1g}"


def bases(args: argparse.Namespace) -> None:
    rng = np.random.default_rng(args.seed)
    strings = ["".join(rng.choice(list("ACGT"), 3000)) for _ in range(9)]
    seconds, models = zip(*(once(lambda text=text: hb.NGramModel(order=4).fit([text])) for text in strings))
    result = f"{sum(model.diagnostics().ok for model in models)} of 9 passed; the slowest took {max(seconds):.1f} s"
    row("3,000 random bases, order 4, median", float(np.median(seconds)), "", result)


JOBS = (bible, bases)
