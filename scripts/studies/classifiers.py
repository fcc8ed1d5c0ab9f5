"""Case studies of classifiers."""

import numpy as np
import pandas as pd
from examples import mnist
from matplotlib import pyplot
from studies.page import COLOURS, Page

import hbstan as hb


def digits(page: Page) -> None:
    """What naive Bayes thinks a digit is.

    Each pixel is a feature. The top row is each class's probability of ink, and the rest are generated from the
    model. They are speckled because it takes pixels to be independent, which is also why it needs a temperature.
    """
    (x, y), test = mnist(page.mnist)
    model = hb.NaiveBayes(levels=dict.fromkeys(range(x.shape[1]), (0, 1)), random_state=1).fit(x, y)
    side = int(np.sqrt(x.shape[1]))
    ink = np.column_stack([model.table(pixel)[1] for pixel in range(x.shape[1])])
    images = np.array(
        [[ink[digit], *model.sample(3, label=digit, random_state=digit).to_numpy()] for digit in range(10)]
    )
    sheet = np.pad(images.reshape(10, 4, side, side), [(0, 0), (0, 0), (1, 1), (1, 1)]).transpose(1, 2, 0, 3)
    ax = pyplot.figure(figsize=(8, 3.4)).subplots()
    ax.imshow(sheet.reshape(4 * (side + 2), -1), cmap="Greys")
    ax.axis("off")
    page.figure("Pixel probabilities and generated digits", ax)
    scores = {"test accuracy": model.score(*test), "temperature": model.temperature_}
    page.table("The fit:", pd.DataFrame([scores], ["MNIST" if page.mnist else "scikit-learn's digits"]))


def diagnosis(page: Page) -> None:
    """Deciding under costs.

    Simulated patients have a cold, pneumonia or covid, and eight yes/no symptoms. Missing pneumonia costs 15. Plug-in
    decisions use maximum-likelihood tables, which call any unseen pairing impossible; Bayesian ones average over the
    tables. Costs are per patient, averaged over 30 simulated populations. The saving is
    small, and within about two standard errors of zero at every size.
    """
    diseases, rows = ["cold", "pneumonia", "covid"], []
    costs = pd.DataFrame([[0, 15, 2], [10, 0, 5], [5, 15, 0]], diseases, diseases)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        truth = np.append([0, 1, 2], rng.choice(3, 2637, p=[0.6, 0.1, 0.3]))
        symptoms = rng.random((len(truth), 8)) < rng.beta(1, 2, (3, 8))[truth]
        for size in (10, 40, 160, 640):
            model = hb.NaiveBayes(levels=dict.fromkeys(range(8), (False, True)), random_state=1).fit(
                symptoms[:size], costs.columns[truth[:size]]
            )
            actions = {
                name: model.decide(symptoms[640:], costs, plug_in=name == "plug-in")["action"]
                for name in ("plug-in", "Bayesian")
            }
            rows.append(
                {"patients": size}
                | {
                    name: costs.loc[chosen].to_numpy()[np.arange(2000), truth[640:]].mean()
                    for name, chosen in actions.items()
                }
            )
    grouped = pd.DataFrame(rows).assign(saving=lambda table: table["plug-in"] - table["Bayesian"]).groupby("patients")
    page.table(
        "Mean cost on new patients, by the size of the training set:",
        grouped.mean().assign(saving_se=grouped["saving"].sem()),
    )
    page.figure(
        "Cost against training size",
        grouped.mean()[["plug-in", "Bayesian"]].plot(logx=True, marker="o", color=COLOURS, ylabel="Cost per patient"),
    )


def alligators(page: Page) -> None:
    """What alligators eat.

    The main food of 219 alligators in four Florida lakes (Delany and Moore 1987). Agresti's analysis is by maximum
    likelihood; here a learnt prior scale shrinks the rare foods' effects.
    """
    diets = hb.example("alligators")
    model = hb.SoftmaxRegression(random_state=1).fit(diets[["lake", "size"]], diets["food"], diets["count"])
    cells = diets[["lake", "size"]].drop_duplicates()
    table = model.predict_interval(cells).set_axis(pd.MultiIndex.from_frame(cells))
    axes = pyplot.figure(figsize=(11, 3.4)).subplots(1, 4, sharey=True)
    for ax, lake in zip(axes, cells["lake"].unique()):
        for shift, size, colour in zip((-0.12, 0.12), ("small", "large"), COLOURS):
            row = table.loc[lake, size].unstack(0)
            ax.errorbar(
                np.arange(5) + shift,
                row["mean"],
                [row["mean"] - row["lower"], row["upper"] - row["mean"]],
                fmt="o",
                color=colour,
                label=size,
            )
        ax.set_xticks(range(5), row.index, rotation=40)
        ax.set_title(lake)
    axes[0].set_ylabel("Probability, with 95% interval")
    axes[-1].legend(frameon=False)
    page.figure("Diet by lake and size", axes[0])
    page.table(
        "Log odds against fish for small alligators, relative to large ones:",
        model.summary(baseline="fish").loc["size=small"].iloc[:, :4],
    )


STUDIES = (digits, diagnosis, alligators)
