"""The default body in PyTorch, and how features are read from any body."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.errors import OptionError

IMAGE_FEATURES, PIXEL_FEATURES = 64, 16
MOST_FEATURES = 4096


def device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def as_batch(images: Array) -> Tensor:
    """(images, channels, height, width), with the channels still last in memory, where convolutions are quickest."""
    return torch.from_numpy(np.array(images, np.float32, order="C")).permute(0, 3, 1, 2).to(device())


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _halved() -> nn.Module:
    return nn.MaxPool2d(2, ceil_mode=True)


class SmallBody(nn.Module):
    """Four stages, each at half the resolution of the last. For pixels, three more layers climb back, as in a U-Net.

    The names and shapes of its weights are part of the saved format.
    """

    def __init__(self, channels: int, per_pixel: bool) -> None:
        super().__init__()
        self.per_pixel = per_pixel
        self.width = PIXEL_FEATURES if per_pixel else IMAGE_FEATURES
        self.stages = nn.ModuleList(
            [
                _layer(channels, PIXEL_FEATURES),
                nn.Sequential(_halved(), _layer(PIXEL_FEATURES, 32)),
                nn.Sequential(_halved(), _layer(32, 48), _layer(48, 48)),
                nn.Sequential(_halved(), _layer(48, IMAGE_FEATURES)),
            ]
        )
        if per_pixel:
            self.upward = nn.ModuleList([_layer(IMAGE_FEATURES, 48), _layer(48, 32), _layer(32, PIXEL_FEATURES)])
            self.upward[-1].pop(-1)  # so that it can take away from the first stage, as well as add to it

    def forward(self, batch: Tensor) -> Tensor:
        maps = []
        for stage in self.stages:
            batch = stage(batch)
            maps.append(batch)
        if not self.per_pixel:
            return batch.amax(dim=(2, 3)) + batch.mean(dim=(2, 3))
        for finer, layer in zip(maps[-2::-1], self.upward):
            doubled = functional.interpolate(layer(batch), scale_factor=2)
            batch = finer + doubled[:, :, : finer.shape[2], : finer.shape[3]]
        return batch.relu()


def unfilled(channels: int, per_pixel: bool) -> SmallBody:
    """Made without drawing from PyTorch's global generator, which is the user's."""
    with torch.device("meta"):
        body = SmallBody(channels, per_pixel)
    return body.to_empty(device="cpu")


def rebuilt(weights: dict[str, Array], channels: int, per_pixel: bool) -> nn.Module:
    body = unfilled(channels, per_pixel)
    body.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return body.to(device(), memory_format=torch.channels_last).eval()


def frozen_copy(body: object) -> nn.Module:
    """So that the user's module keeps its mode and its device, and later changes to it alter no fit."""
    if not isinstance(body, nn.Module):
        raise OptionError(f"body must be a torch.nn.Module, not a {type(body).__name__}.")
    return copy.deepcopy(body).to(device()).eval().requires_grad_(False)


@torch.inference_mode()
def maps_of(body: nn.Module, images: Array, per_pixel: bool) -> Tensor:
    """(images, features, height, width) at any resolution; 1 x 1 for whole images."""
    batch = as_batch(images)
    try:
        maps = body(batch if isinstance(body, SmallBody) else batch.contiguous())
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise OptionError(
            f"The body failed on a batch of (images, channels, height, width) = {tuple(batch.shape)}: {error}"
        ) from error
    found = tuple(maps.shape) if isinstance(maps, Tensor) else type(maps).__name__
    if not isinstance(maps, Tensor) or maps.ndim not in ((4,) if per_pixel else (2, 4)) or len(maps) != len(batch):
        needed = "(images, features, height, width)" + ("" if per_pixel else " or (images, features)")
        raise OptionError(f"The body returned {found} for {len(batch)} images. It must return a tensor of {needed}.")
    if maps.shape[1] > MOST_FEATURES:
        raise OptionError(f"The body returned {found}; the limit is {MOST_FEATURES:,} features. Pool them.")
    if not maps.isfinite().all():
        raise OptionError("The body returned values that are not finite. Check the range of pixels that it expects.")
    return (maps if per_pixel else maps.reshape(*maps.shape[:2], -1, 1).mean(dim=2, keepdim=True)).float()


def features_at(maps: Tensor, places: Array) -> Iterator[Array]:
    """Blocks of (places, features), from one image's maps, at (places, 2) shares of the way across and down."""
    for block in blocks(len(places), len(maps), budgets.PRODUCT_CELLS):
        grid = torch.tensor(2 * places[block] - 1, dtype=maps.dtype, device=maps.device)
        values = functional.grid_sample(maps[None], grid[None, None], padding_mode="border", align_corners=False)
        yield values[0, :, 0].T.cpu().numpy()
