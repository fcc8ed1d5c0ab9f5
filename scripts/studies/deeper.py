"""Case studies of the language model, the network and nested regression."""

import numpy as np
import pandas as pd
import simulate
from examples import sentences
from matplotlib import pyplot
from scipy import stats
from studies.page import COLOURS, Page

import hbstan as hb


def austen(page: Page) -> None:
    """A language model of Pride and Prejudice.

    Trained on chapters 1 to 55 and scored on the last six, with words seen once counted as unknown. Language has many
    rare continuations, which the discount allows for and the hierarchical Dirichlet does not. The corpus is a
    hundredth the size of Teh's (2006), so perplexities are not comparable with that paper's.
    """
    train, test = sentences()
    choices = {"Dirichlet trigram": {"discount": 0}, "Pitman-Yor bigram": {"order": 2}, "Pitman-Yor trigram": {}}
    models = {
        name: hb.NGramModel(min_count=2, random_state=1, **options).fit(train) for name, options in choices.items()
    }
    page.table(
        "Held-out perplexity:",
        pd.DataFrame({"perplexity": {name: model.perplexity(test) for name, model in models.items()}}),
    )
    trigram = models["Pitman-Yor trigram"]
    page.table('After "she could":', trigram.predict_proba(["she", "could"]).nlargest(5).to_frame())
    page.figure("The discount at each order", trigram.plot("discount"))


def xor(page: Page) -> None:
    """A boundary that no line can draw.

    Simulated points are labelled by whether their coordinates share a sign. Softmax regression stays near one half;
    the network finds the quadrants, and is unsure near their edges. The same hidden layer then starts a fit for two
    labels at once.
    """
    x = np.random.default_rng(0).uniform(-1, 1, (1200, 2))
    labels = pd.DataFrame({"same sign": x.prod(axis=1) > 0, "right": x[:, 0] > 0})
    grid = np.dstack(np.meshgrid(*[np.linspace(-1.5, 1.5, 60)] * 2)).reshape(-1, 2)
    models = {"softmax": hb.SoftmaxRegression(random_state=1), "network": hb.NeuralClassifier(hidden=8, random_state=1)}
    axes, scores = pyplot.figure(figsize=(9, 3.8)).subplots(1, 2), {}
    for ax, (name, model) in zip(axes, models.items()):
        scores[name] = model.fit(x[:200], labels["same sign"][:200]).score(x[200:], labels["same sign"][200:])
        image = ax.imshow(
            model.predict_proba(grid)[:, 1].reshape(60, 60),
            "cividis",
            vmin=0,
            vmax=1,
            origin="lower",
            extent=(-1.5, 1.5) * 2,
        )
        ax.scatter(*x[:200].T, 8, np.where(labels["same sign"][:200], "black", "white"))
        ax.set(title=name, xlabel="First coordinate", ylabel="Second coordinate")
    axes[0].figure.colorbar(image, ax=axes, label="P(same sign)")
    page.figure("Predicted probabilities", axes[0])
    both = hb.NeuralClassifier(hidden=8, start_from=models["network"], random_state=1).fit(x[:200], labels[:200])
    scores["network, both labels right"] = both.score(x[200:], labels[200:])
    page.table("On 1,000 new points:", pd.DataFrame({"accuracy": scores}))


def flux(page: Page) -> None:
    """How much pooling narrows intervals.

    Simulated profiles of log carbon flux against log depth, at 407 stations in 8 biomes of unequal size. The design
    follows Britten and others (2021), but none of the data are theirs, so the gains depend on the simulation's
    settings. Each station's slope is estimated from its own rows by least squares, and by the nested model.
    """
    data = simulate.flux(407, 8, seed=0)
    model = hb.NestedRegression(sign={"log_depth": -1}, random_state=1).fit(
        data, response="log_flux", features="log_depth", group=["biome", "station"]
    )
    pooled = model.summary().xs("log_depth", level="term").droplevel("biome")
    stations = data.groupby("station")
    error = stations.apply(lambda rows: stats.linregress(rows["log_depth"], rows["log_flux"]).stderr)
    table = pd.DataFrame(
        {
            "rows": stations.size(),
            "alone": 2 * error * stats.t.ppf(0.975, stations.size() - 2),
            "pooled": pooled["upper"] - pooled["lower"],
        }
    )
    table["narrower by"] = 1 - table["pooled"] / table["alone"]
    bands = pd.cut(table["rows"], [2, 4, 8, 16, 1000], labels=["3 to 4", "5 to 8", "9 to 16", "17 or more"])
    covered = stations["true_slope"].first().between(pooled["lower"], pooled["upper"])
    by_size = table.drop(columns="rows").groupby(bands).median().assign(coverage=covered.groupby(bands).mean())
    page.table("Median widths of the slopes' 95% intervals, and how often the pooled ones hold the truth:", by_size)
    ax = table.plot(
        "rows",
        ["alone", "pooled"],
        style=".",
        color=COLOURS,
        loglog=True,
        xlabel="Rows at the station",
        ylabel="Width of the interval",
    )
    page.figure("Widths of intervals", ax)


STUDIES = (austen, xor, flux)
