"""Necks that map the encoder's feature maps to the decoder's tokens, on the grid of the middle map."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmram.models.backbones.base_encoder import get_mid_grid_size, resample_tokens
from mmram.registry import MODELS


def build_projection(channels: int, width: int) -> nn.Module:
    # A pretrained network's layers differ in scale a hundredfold, so each is standardised first.
    return nn.Sequential(nn.LayerNorm(channels, elementwise_affine=False), nn.Linear(channels, width))


@MODELS.register_module()
class MultiLayerTokenFusion(nn.Module):
    """Multi-layer Token Fusion (MTF): each token is a weighted mean of its shallow, middle and deep features.

    Args:
        in_channels: The channel counts of the three maps. RAE sets it.
        width: The channel count of the fused tokens and the decoder. The default is that of the middle map.
    """

    def __init__(self, in_channels: Sequence[int], width: int | None = None) -> None:
        super().__init__()
        self.width = width or in_channels[len(in_channels) // 2]
        self.projections = nn.ModuleList(build_projection(channels, self.width) for channels in in_channels)
        hidden = self.width // 4
        self.mlp = nn.Sequential(nn.Linear(self.width, hidden), nn.GELU(), nn.Linear(hidden, 1, bias=False))

    def stack_layers(self, maps: Sequence[Tensor]) -> Tensor:
        """Return x' of equation 2, with shape (S, B, h, w, D) for S layers."""
        grid = get_mid_grid_size(maps)
        return torch.stack(
            [resample_tokens(project(x), grid) for project, x in zip(self.projections, maps, strict=True)]
        )

    def compute_layer_weights(self, layers: Tensor) -> Tensor:
        """Return W of equation 3, with shape (S, B, h, w, 1). It sums to one over the layers."""
        return self.mlp(layers).softmax(dim=0)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Return the fused (B, h, w, D) tokens of equation 4."""
        layers = self.stack_layers(maps)
        return (self.compute_layer_weights(layers) * layers).sum(dim=0)


@MODELS.register_module()
class LastLayerNeck(nn.Module):
    """Projects only the deep map, for the rows of Table 5 without MTF."""

    def __init__(self, in_channels: Sequence[int], width: int | None = None) -> None:
        super().__init__()
        self.projection = build_projection(in_channels[-1], width or in_channels[len(in_channels) // 2])

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return resample_tokens(self.projection(maps[-1]), get_mid_grid_size(maps))
