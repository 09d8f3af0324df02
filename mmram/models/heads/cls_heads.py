"""Classification heads with one output, on the encoder's pooled vector or its feature maps."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmram.models.backbones.base_encoder import get_mid_grid_size, resample_tokens
from mmram.models.heads.head_output import HeadOutput, prepend_real_logit, to_head_output
from mmram.registry import MODELS


class DisturbanceMasks(NamedTuple):
    """The masks of a batch's disturbed rows. A real row's mask is zero, and a real deepfake's is unknown."""

    rows: Tensor  # (D,) indices into the batch
    pixels: Tensor  # (D, H, W) uint8, 255 where fully disturbed


@MODELS.register_module()
class ClassificationHead(nn.Module):
    """The paper's head: a linear layer on the pooled vector.

    Args:
        in_channels: The channel counts of the pooled vector and of each map. RAE sets it.
        normalize: L2-normalise the vector to a norm of sqrt(C), which preserves the scale of the logits and therefore
            the learning rate.
    """

    def __init__(self, in_channels: Sequence[int], normalize: bool = False) -> None:
        super().__init__()
        self.normalize = normalize
        self.fc = nn.Linear(in_channels[0], 2)
        nn.init.normal_(self.fc.weight, std=1e-3)  # a confident random head would shake the pretrained weights
        nn.init.zeros_(self.fc.bias)

    def forward(self, pooled: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """Return the (B, 2) logits of real and fake."""
        if self.normalize:
            pooled = F.normalize(pooled, dim=1) * pooled.shape[1] ** 0.5
        return self.fc(pooled)

    def loss(
        self, pooled: Tensor, maps: Sequence[Tensor], labels: Tensor, masks: DisturbanceMasks | None
    ) -> dict[str, Tensor]:
        """Return the cross-entropy of equation 5."""
        return {'loss_cls': F.cross_entropy(self(pooled, maps), labels)}


@MODELS.register_module()
class PatchHead(nn.Module):
    """Classifies every patch, and pools the highest patch logits into the face's logit. It is not in the paper.

    A face's label is one bit, but its mask labels every patch, so this head needs far fewer training faces.

    Args:
        in_channels: The channel counts of the pooled vector and of each map. RAE sets it.
        hidden: The hidden width of the MLP.
        top: The fraction of the patches whose logits are averaged.
        patch_weight: The weight of the patch loss relative to the face's loss.
    """

    def __init__(
        self, in_channels: Sequence[int], hidden: int = 128, top: float = 1 / 6, patch_weight: float = 2
    ) -> None:
        super().__init__()
        self.top, self.patch_weight = top, patch_weight
        self.mlp = nn.Sequential(nn.Linear(sum(in_channels[1:]), hidden), nn.GELU(), nn.Linear(hidden, 1))

    def patch_logits(self, maps: Sequence[Tensor]) -> Tensor:
        """Return (B, h, w) logits on the grid of the middle map."""
        layers = [resample_tokens(F.layer_norm(x, [int(x.shape[3])]), get_mid_grid_size(maps)) for x in maps]
        return self.mlp(torch.cat(layers, dim=3))[..., 0].float()

    def forward(self, pooled: Tensor, maps: Sequence[Tensor]) -> HeadOutput:
        patch_logits = self.patch_logits(maps)
        return to_head_output(self.pool(patch_logits))._replace(patch_logits=patch_logits[:, None])

    def loss(
        self, pooled: Tensor, maps: Sequence[Tensor], labels: Tensor, masks: DisturbanceMasks | None
    ) -> dict[str, Tensor]:
        """Return the face's cross-entropy and, with ``masks``, that of each patch against its disturbed fraction."""
        logits = self.patch_logits(maps)
        losses = {'loss_cls': F.cross_entropy(self.pool(logits), labels)}
        if masks is not None:
            patch_targets = F.adaptive_avg_pool2d(masks.pixels / 255, get_mid_grid_size(maps))
            patch_targets = torch.zeros_like(logits).index_copy(0, masks.rows, patch_targets)
            has_patch_labels = (labels == 0).index_fill(0, masks.rows, True)
            row_losses = F.binary_cross_entropy_with_logits(logits, patch_targets, reduction='none').mean(dim=(1, 2))
            losses['loss_patch'] = self.patch_weight * (row_losses * has_patch_labels).sum() / has_patch_labels.sum()
        return losses

    def pool(self, logits: Tensor) -> Tensor:
        """Reduce (B, h, w) patch logits to the (B, 2) logits of real and fake, by top-k average pooling."""
        logits = logits.flatten(1)
        log_odds = logits.topk(max(round(self.top * int(logits.shape[1])), 1)).values.mean(dim=1)
        return prepend_real_logit(log_odds)
