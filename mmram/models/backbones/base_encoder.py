"""The interface of a backbone, and helpers for token grids."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _NormBase

from mmram.errors import InputError

Normalization = dict[str, Sequence[float]]


class Encoder(BaseModule, ABC):
    """Returns a pooled (B, C) vector and (B, h, w, C) feature maps: by default a shallow, a middle and a deep one."""

    net: Any
    normalization: Normalization | None  # the mean and std of the pretraining inputs, if known

    @abstractmethod
    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]: ...

    @abstractmethod
    def get_blocks(self) -> list[nn.Module]:
        """Return the repeated blocks, from the input to the output."""

    @abstractmethod
    def enable_grad_checkpointing(self) -> None:
        """Recompute activations in the backward pass, which saves memory and costs time."""

    @property
    def is_frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self.parameters())

    def train(self, mode: bool = True) -> Self:
        """Set the mode. Frozen modules stay in eval mode, so a frozen BatchNorm keeps its running statistics."""
        super().train(mode and not self.is_frozen)
        for module in self.modules():
            if isinstance(module, _NormBase) and module.affine and not module.weight.requires_grad:
                module.eval()
        return self


def get_default_out_indices(depth: int) -> list[int]:
    """Return the zero-based indices of the blocks at each third of ``depth``: [3, 7, 11] for 12."""
    if depth < 3:
        raise InputError(f'RAE fuses three layers, and this backbone has {depth}. Choose a deeper one.')
    return [round(depth * third / 3) - 1 for third in (1, 2, 3)]


def reshape_to_grid(tokens: Tensor) -> Tensor:
    """Reshape (B, N, C) tokens to a square (B, h, w, C) grid."""
    grid_size = math.isqrt(int(tokens.shape[1]))
    return tokens.reshape(-1, grid_size, grid_size, int(tokens.shape[2]))


def get_mid_grid_size(maps: Sequence[Tensor]) -> tuple[int, int]:
    """Return the (h, w) of the middle map, to which the other maps are resampled."""
    _, height, width, _ = maps[len(maps) // 2].shape
    return int(height), int(width)


def resample_tokens(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    """Resample (B, h, w, C) tokens bilinearly to ``grid``, as the stages of a hierarchical backbone need."""
    if tokens.shape[1:3] == grid:
        return tokens
    return F.interpolate(tokens.permute(0, 3, 1, 2), grid, mode='bilinear').permute(0, 2, 3, 1)
