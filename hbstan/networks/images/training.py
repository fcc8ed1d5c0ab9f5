"""Train the default body under a plain last layer."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.engine.progress import progress
from hbstan.networks.images import modules
from hbstan.networks.images.pixels import shrunk
from hbstan.networks.images.targets import Targets

_BATCH_IMAGES, _BATCH_WINDOWS = 32, 8
_WINDOW = 64  # the side of the part of a larger image that pixel labelling learns from at once
_SHIFT = 1 / 14  # of a side, each way
_RATE, _DECAY = 0.01, 0.05


class Lessons:
    """Endless batches of shifted images or, for pixels, of windows around labelled ones."""

    def __init__(
        self, images: Array, targets: Targets, chosen: Array, downsample: int, rng: np.random.Generator
    ) -> None:
        self.images, self.targets, self.rng = shrunk(images, downsample), targets, rng
        self.downsample, self.per_pixel = downsample, targets.task == "pixels"
        self.sides = np.array(self.images.shape[1:3])
        self.window = np.minimum(self.sides, _WINDOW) if self.per_pixel else self.sides
        self.per_pass = math.ceil(len(chosen) * self.sides.prod() / self.window.prod())
        self.batch = _BATCH_WINDOWS if self.per_pixel else _BATCH_IMAGES
        self.batch = min(self.batch, budgets.TRAINING_PIXELS.count_for(self.window.prod()))
        self.image = chosen
        self.centre: Array = np.zeros((len(chosen), 2), int)
        if self.per_pixel:
            sample = targets.sample(chosen, max(budgets.WINDOW_CENTRES, self.per_pass), rng)
            self.image = sample.image
            row, column = sample.pixel // images.shape[2], sample.pixel % images.shape[2]
            self.centre = np.column_stack([row, column]) // downsample

    def steps(self, epochs: int | None) -> int:
        one_pass = math.ceil(self.per_pass / self.batch)
        if epochs is not None:
            return epochs * one_pass
        usual = np.clip(
            budgets.IMAGE_STEPS_PER_ROOT * one_pass**0.5, budgets.FEWEST_IMAGE_STEPS, budgets.MOST_IMAGE_STEPS
        )
        return max(int(usual), one_pass)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        order = itertools.chain.from_iterable(self.rng.permutation(len(self.image)) for _ in itertools.count())
        return (self._cut(np.array(units)) for units in itertools.batched(order, self.batch, strict=True))

    def _cut(self, units: Array) -> tuple[Array, Array]:
        image, size, most = self.image[units], (len(units), 2), (self.window * _SHIFT).astype(int)
        corner = (self.centre[units] - self.rng.integers(self.window, size=size)).clip(0, self.sides - self.window)
        corner += self.rng.integers(-most, most + 1, size)
        # Past the edge, its last pixel is repeated.
        rows, columns = (
            (corner[:, axis, None] + np.arange(self.window[axis])).clip(0, self.sides[axis] - 1) for axis in (0, 1)
        )
        pixels = self.images[image[:, None, None], rows[:, :, None], columns[:, None, :]]
        if not self.per_pixel:
            return pixels, self.targets.values[image]
        # Any one of the pixels that were averaged gives the label, so that thin strokes of labels are not lost.
        rows, columns = (
            (each * self.downsample + self.rng.integers(self.downsample, size=each.shape)).clip(max=side - 1)
            for each, side in zip((rows, columns), self.targets.values.shape[1:])
        )
        return pixels, self.targets.values[image[:, None, None], rows[:, :, None], columns[:, None, :]]


def trained(
    lessons: Lessons, centre: Array, spread: Array, start: dict[str, Array], epochs: int | None
) -> tuple[dict[str, Array], Array]:
    """The body's weights, and its plain last layer as (1 + features, classes)."""
    body, head = _first_guess(lessons, start)
    if steps := lessons.steps(epochs):
        optimiser = torch.optim.AdamW([*body.parameters(), *head.parameters()], weight_decay=_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps + 10, pct_start=0.2)
        with progress("training", lambda: schedule.last_epoch / steps), torch.enable_grad():
            for pixels, truth in itertools.islice(lessons, steps):
                optimiser.zero_grad()
                logits = head(body(modules.as_batch((pixels - centre) / spread)).movedim(1, -1))
                _loss(logits, torch.tensor(truth, device=logits.device)).backward()
                optimiser.step()
                schedule.step()
    weights = {name: values.cpu().numpy().copy() for name, values in body.state_dict().items()}
    return weights, torch.vstack([head.bias, head.weight.T]).detach().cpu().numpy()


def _first_guess(lessons: Lessons, start: dict[str, Array]) -> tuple[nn.Module, nn.Linear]:
    body = modules.unfilled(lessons.images.shape[3], lessons.per_pixel)
    head = nn.utils.skip_init(nn.Linear, body.width, len(lessons.targets.classes))
    generator = torch.Generator().manual_seed(int(lessons.rng.integers(2**62)))
    for part in (*body.modules(), head):
        if isinstance(part, nn.BatchNorm2d):
            part.reset_parameters()
        elif isinstance(part, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(part.weight, nonlinearity="linear", generator=generator)
            if part.bias is not None:
                nn.init.zeros_(part.bias)
    # Not strict, as only a body for pixels has the upward layers.
    body.load_state_dict({name: torch.tensor(values) for name, values in start.items()}, strict=False)
    return body.to(modules.device(), memory_format=torch.channels_last), head.to(modules.device())


def _loss(logits: Tensor, truth: Tensor) -> Tensor:
    if truth.is_floating_point():
        return functional.binary_cross_entropy_with_logits(logits, truth)
    # With the classes first, the softmax is vectorised across pixels.
    total = functional.cross_entropy(logits.movedim(-1, 1), truth.long(), ignore_index=-1, reduction="sum")
    return total / (truth >= 0).sum().clamp(min=1)
