"""Real data, prepared for the case studies and the benchmarks."""

import re
from pathlib import Path

import numpy as np

import hbstan as hb

Split = tuple[np.ndarray, np.ndarray]


def sentences() -> tuple[list[list[str]], list[list[str]]]:
    """Pride and Prejudice in lower-case words: chapters 1 to 55, and 56 to 61."""

    def split(chapters: list[str]) -> list[list[str]]:
        parts = (part for text in chapters for part in re.split(r"(?<!\bmr)(?<!\bmrs)[.!?]", text.lower()))
        return [words for part in parts if (words := re.findall(r"[a-z']+", part))]

    chapters = hb.example("pride_and_prejudice")["text"].tolist()
    return split(chapters[:55]), split(chapters[55:])


def mnist(path: Path | None) -> tuple[Split, Split]:
    """Black-and-white training and test digits.

    `path` is MNIST as an .npz of x_train, y_train, x_test and y_test, in grey levels or with bits packed.
    Without it, scikit-learn's 8 x 8 digits stand in.
    """
    if path is None:
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        x = (x >= 8).astype(np.uint8)
        return (x[:1400], y[:1400]), (x[1400:], y[1400:])

    def pixels(images: np.ndarray) -> np.ndarray:
        flat = images.reshape(len(images), -1)
        return np.unpackbits(flat, axis=1) if flat.shape[1] == 98 else (flat >= 128).astype(np.uint8)

    with np.load(path) as file:
        return (pixels(file["x_train"]), file["y_train"]), (pixels(file["x_test"]), file["y_test"])
