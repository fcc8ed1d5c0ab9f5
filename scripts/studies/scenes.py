"""Generated scenes of overlapping shapes, with every pixel's class."""

import numpy as np

SHAPES = np.array(["background", "disc", "square", "triangle", "cross"])


def scenes(count: int, seed: int, side: int = 48, most: int = 4, fewest: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Noisy colour images, and each pixel's position in `SHAPES`. Only its outline tells a shape."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((side, side))
    images = np.broadcast_to(rng.uniform(0, 0.3, (count, 1, 1, 3)), (count, side, side, 3)).copy()
    masks = np.zeros((count, side, side), np.int8)
    for image, mask in zip(images, masks):
        for shape in rng.integers(1, len(SHAPES), rng.integers(fewest, most + 1)):
            radius = rng.uniform(5, 9)
            down, across = ((each - rng.uniform(radius, side - radius)) / radius for each in (rows, columns))
            nearer, further = np.minimum(abs(down), abs(across)), np.maximum(abs(down), abs(across))
            inside = {
                "disc": np.hypot(down, across) < 1,
                "square": further < 0.85,
                "triangle": (abs(across) < (down + 1) / 2) & (down < 1),
                "cross": (nearer < 0.35) & (further < 1),
            }[SHAPES[shape]]
            image[inside], mask[inside] = rng.uniform(0.3, 1, 3), shape
    return (images + rng.normal(0, 0.08, images.shape)).astype(np.float32), masks


def shapes_in(masks: np.ndarray) -> np.ndarray:
    """(images, shapes) of 0 and 1."""
    return np.column_stack([(masks == shape).any(axis=(1, 2)) for shape in range(1, len(SHAPES))]).astype(int)
