"""An identity embedding for face tracking, from features that scoring computes anyway."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class IdentityEmbedding(nn.Module):
    """The mean of the last map's patches, whitened along its first ``axes`` principal components.

    Those components hold what many faces share, such as pose, lighting, colour and compression. The remainder is
    specific to a person.
    """

    mean: Tensor
    scale: Tensor
    axes: Tensor
    damping: Tensor

    def __init__(self, channels: int, axes: int) -> None:
        super().__init__()
        for name, shape in (
            ('mean', [channels]),
            ('scale', [channels]),
            ('axes', [channels, axes]),
            ('damping', [axes]),
        ):
            self.register_buffer(name, torch.zeros(shape))

    @torch.no_grad()
    def fit(self, means: Tensor) -> None:
        """Fit the whitening to the (N, C) mean patches of real faces."""
        self.mean, self.scale = means.mean(dim=0), 1 / (means.std(dim=0) + 1e-6)
        variances, axes = torch.linalg.eigh(((means - self.mean) * self.scale).T.cov())
        axis_count = len(self.damping)
        self.axes, self.damping = (
            axes[:, -axis_count:].contiguous(),
            1 - (variances[-axis_count:].clamp(min=0) + 1).rsqrt(),
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """Return (B, C) unit vectors, or zeros before `fit`."""
        x = (maps[-1].mean(dim=(1, 2)) - self.mean) * self.scale
        return F.normalize(x - (x @ self.axes * self.damping) @ self.axes.T, dim=1)
