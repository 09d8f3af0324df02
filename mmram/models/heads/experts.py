"""A head with two outputs on one backbone: for altered faces, and for fully generated ones."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmram.models.heads.cls_heads import DisturbanceMasks, PatchHead
from mmram.models.heads.head_output import ALTERED, GENERATED, HeadOutput, compute_output_loss
from mmram.models.heads.identity_embedding import IdentityEmbedding
from mmram.registry import MODELS


class LinearProbe(nn.Module):
    """A linear classifier on the pooled vector and the mean of the last map's patches."""

    weight: Tensor
    bias: Tensor

    def __init__(self, in_channels: Sequence[int], trainable: bool = False) -> None:
        super().__init__()
        wrap_tensor = nn.Parameter if trainable else nn.Buffer
        self.weight = wrap_tensor(torch.zeros(in_channels[0] + in_channels[-1]))
        self.bias = wrap_tensor(torch.zeros(()))

    @staticmethod
    def build_inputs(pooled: Tensor, maps: Sequence[Tensor]) -> Tensor:
        """Return (B, h, w, C) inputs: the pooled vector concatenated with each layer-normalised patch."""
        patches = F.layer_norm(maps[-1].float(), [int(maps[-1].shape[3])])
        return torch.cat([pooled.float()[:, None, None].expand(-1, *patches.shape[1:3], -1), patches], dim=3)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return (B, h, w) patch logits, whose mean is the face's logit. Half precision is too coarse for them."""
        with torch.autocast(inputs.device.type, enabled=False):
            return inputs @ self.weight + self.bias


@MODELS.register_module()
class Experts(nn.Module):
    """A `PatchHead` for altered faces, and a `LinearProbe` for generated ones, in which every patch is fake.

    Args:
        in_channels: The channel counts of the pooled vector and of each map. RAE sets it.
        whole_face: The weight of a second probe in the logit for altered faces, from 0 to 1.
        likeness_axes: The number of principal components that the `IdentityEmbedding` whitens.
        train_probes: Train both probes by gradient. Otherwise they keep their loaded weights. The `IdentityEmbedding`
            is always fitted after training.
        **altered: The arguments of the `PatchHead`.
    """

    output_names = (ALTERED, GENERATED)

    def __init__(
        self,
        in_channels: Sequence[int],
        whole_face: float = 0,
        likeness_axes: int = 1,
        train_probes: bool = False,
        **altered: Any,
    ) -> None:
        super().__init__()
        self.altered, self.whole_face_weight = PatchHead(in_channels, **altered), whole_face
        self.whole_face, self.generated = LinearProbe(in_channels, train_probes), LinearProbe(in_channels, train_probes)
        self.likeness = IdentityEmbedding(in_channels[-1], likeness_axes)

    def forward(self, pooled: Tensor, maps: Sequence[Tensor]) -> HeadOutput:
        inputs, altered = LinearProbe.build_inputs(pooled, maps), self.altered.patch_logits(maps)
        whole_face, generated = self.whole_face(inputs).mean(dim=(1, 2)), self.generated(inputs)
        logit = (1 - self.whole_face_weight) * self.altered.pool(altered)[:, 1] + self.whole_face_weight * whole_face
        smoothed_generated = F.avg_pool2d(
            generated[:, None], 3, 1, 1, count_include_pad=False
        )  # single patches are mostly noise
        patches = torch.cat([altered[:, None], F.interpolate(smoothed_generated, altered.shape[1:])], dim=1)
        return HeadOutput(torch.stack([logit, generated.mean(dim=(1, 2))], dim=1), patches, self.likeness(maps))

    def loss(
        self, pooled: Tensor, maps: Sequence[Tensor], labels: Tensor, masks: DisturbanceMasks | None
    ) -> dict[str, Tensor]:
        """Return each output's cross-entropy on its column of the (B, 2) ``labels``, and the loss of the patches.

        The losses are on the complete logits, so that the backbone keeps serving probes that are not trained.
        """
        altered_logits, generated_logits = self(pooled, maps).logits.unbind(dim=1)
        altered_labels, generated_labels = labels.unbind(dim=1)
        return self.altered.loss(pooled, maps, altered_labels, masks) | {
            'loss_cls': compute_output_loss(altered_logits, altered_labels),
            # Real rows alone would only drive the logit down.
            'loss_generated': compute_output_loss(generated_logits, generated_labels) * (generated_labels == 1).any(),
        }
