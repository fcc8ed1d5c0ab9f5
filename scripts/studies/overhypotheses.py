"""Case studies of overhypotheses."""

import itertools

import numpy as np
import pandas as pd
import simulate
from sklearn.metrics import adjusted_rand_score
from studies.page import COLOURS, Page

import hbstan as hb

TEN = range(1, 11)


def marbles(page: Page) -> None:
    """Bags of marbles.

    After Kemp, Perfors and Tenenbaum (2007), with their priors. Having seen 20 bags, one draws a single black marble
    from a new bag. The training sets are reconstructed from descriptions of the paper, which plots posterior
    densities; these are predictions, so the figures are not the paper's.
    """
    model = hb.DirichletMultinomial(concentration=hb.priors.Exponential(1), random_state=1)
    training = {
        "each one colour": [[20, 0], [0, 20]] * 10,
        "each half black": [[10, 10]] * 20,
        "each a quarter black": [[5, 15]] * 20,
    }
    rows = {
        name: {
            "median concentration": model.fit(bags).population()["median"]["concentration"],
            "P(next is black)": model.predict_new([1, 0]).iloc[0, 0],
        }
        for name, bags in training.items()
    }
    page.table("What the earlier bags teach:", pd.DataFrame(rows).T.rename_axis("bags"))
    curve = {
        size: model.fit([[size, 0], [0, size]] * (32 // size)).population().loc["concentration"]
        for size in (1, 2, 4, 8, 16, 32)
    }
    table = pd.DataFrame(curve).T.rename_axis("Marbles per bag, of 64")
    page.figure(
        "Many small pure bags teach more than a few large ones", hb.plots.intervals(table, "Concentration", log=True)
    )


def shape_bias(page: Page) -> None:
    """The shape bias.

    Eight objects in four categories that share shape but not texture, colour or size, after Kemp, Perfors and
    Tenenbaum (2007). The model then picks which of three objects belongs with a known category (first order) or
    with one new exemplar (second order).

    The test items and the numbers of possible values are reconstructed. The exact posterior predictive does not give
    the heights of the paper's bars, only their order. The paper's and the children's figures (Smith and others 2002)
    are second-hand.
    """
    levels = {"shape": TEN, "texture": TEN, "colour": TEN, "size": [1, 2]}
    model = hb.Overhypothesis(levels=levels, n_draws=20_000, random_state=1).fit(
        hb.example("shape_bias"), group="category"
    )
    items = pd.DataFrame(
        [[1, 9, 9, 1], [6, 1, 9, 1], [6, 9, 1, 1], [5, 10, 10, 1], [6, 9, 10, 1], [6, 10, 9, 1], [5, 9, 9, 1]],
        columns=list(levels),
    )
    chosen = [model.choose(items[:3], group=1).iloc[0], model.choose(items[3:6], exemplar=items[6:]).iloc[0]]
    table = pd.DataFrame(
        {"hbstan": chosen, "the paper's model": [0.724, 0.683], "children": [0.88, 0.70]},
        ["first order", "second order"],
    )
    page.table("The probability of choosing the shape match, where chance is a third:", table)
    page.figure(
        "Choices of the shape match", table.plot.bar(rot=0, color=COLOURS, ylabel="P(shape match)", ylim=(0, 1.1))
    )
    page.figure("Only shape has a low concentration", model.plot("concentration"))


def solids(page: Page) -> None:
    """Solids and non-solids.

    Two solid categories share shape, and two non-solid ones share material, after Kemp, Perfors and Tenenbaum (2007).
    With kinds learnt, a solid exemplar is generalised by shape and a non-solid one by material.

    The stimuli are reconstructed, so sizes of effects are not comparable with the paper's. With only eight objects
    the preference is slight, and one kind stays plausible.
    """
    levels = {"shape": TEN, "material": TEN, "size": [1, 2], "solidity": [1, 2]}
    tests = {
        "solid": [[7, 7, 1, 1], [7, 8, 1, 1], [8, 7, 1, 1]],
        "non-solid": [[8, 8, 1, 2], [8, 9, 1, 2], [9, 8, 1, 2]],
    }
    columns = {}
    for kinds in (1, "learn"):
        model = hb.Overhypothesis(levels=levels, kinds=kinds, n_draws=20_000, random_state=1).fit(
            hb.example("solids"), group="category"
        )
        items = {name: pd.DataFrame(rows, columns=list(levels)) for name, rows in tests.items()}
        columns[f"kinds={kinds}"] = {
            name: model.choose(rows[1:], exemplar=rows[:1]).iloc[0] for name, rows in items.items()
        }
    page.table(
        "The probability of choosing the shape match over the material match:",
        pd.DataFrame(columns).rename_axis("exemplar"),
    )
    page.table("The likeliest partitions of the four categories:", model.partitions(3))
    page.figure("Which categories are of one kind", model.plot("same_kind"))


def unlabelled(page: Page) -> None:
    """Learning with and without labels.

    After Perfors and Tenenbaum (2009). Sixteen simulated objects fall in four categories; half of their features take
    the category's value with the given coherence. The test is second order: given one new exemplar, does the model
    prefer the object that shares its coherent features to one that shares the others? Each figure averages three
    simulated training sets.

    The design is reconstructed, and no published figures are compared. People are reported not to gain from many
    features. The ideal learner does, as each feature is further evidence, though not without labels at the lowest
    coherence. A learner who attends to only 8 of the 40 does worse than one who is shown 8, as it may happen to notice
    mostly irrelevant ones. Such learners differ a lot, and only four are averaged for each training set, so their
    figures are rough.
    """
    learners = {"8 features": (8, None), "40 features": (40, None), "40 features, attending to 8": (40, 8)}
    rows = [
        {"learner": name, "coherence": coherence} | _generalise(features, coherence, seed, attention, learner)
        for name, (features, attention) in learners.items()
        for coherence, seed in itertools.product((1.0, 0.8, 0.6, 0.4), range(3))
        for learner in (range(4 * seed, 4 * seed + 4) if attention else [1])
    ]
    table = pd.DataFrame(rows).groupby(["learner", "coherence"], sort=False).mean()
    page.table("The probability of the right choice, and the discovered categories' adjusted Rand index:", table)
    for name in ("labelled", "unlabelled"):
        lines = table[name].unstack("learner")[list(learners)].sort_index()
        page.figure(
            f"Generalisation from {name} objects, as coherence falls",
            lines.plot(marker="o", color=COLOURS, ylabel="P(right choice)", ylim=(0.3, 1.02)),
        )


def _generalise(features: int, coherence: float, seed: int, attention: int | None, learner: int) -> dict[str, float]:
    objects = simulate.objects(4, 4, features, coherence, seed)
    names, coherent = objects.columns[:-1], np.arange(features) < features // 2
    items = pd.DataFrame([np.full(features, 10), np.where(coherent, 10, 11), np.where(coherent, 11, 10)], columns=names)
    model = hb.Overhypothesis(levels=dict.fromkeys(names, range(12)), attention=attention, random_state=learner)
    row = {
        name: model.fit(objects, group=group, features=names).choose(items[1:], exemplar=items[:1]).iloc[0]
        for name, group in (("labelled", "category"), ("unlabelled", None))
    }
    recovered = adjusted_rand_score(objects["category"], model.categories())
    return row | {"categories recovered": recovered, "passed checks": model.diagnostics().ok}


STUDIES = (marbles, shape_bias, solids, unlabelled)
