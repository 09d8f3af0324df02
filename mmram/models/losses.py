"""The patch mask and the recovery loss of Real Appearance Modeling."""

import math

from torch import Tensor


def patchify(images: Tensor, size: int) -> Tensor:
    """Convert (B, C, H, W) images to (B, N, size * size * C) patches in row-major order."""
    batch, channels, height, width = images.shape
    cells = images.reshape(batch, channels, height // size, size, width // size, size)
    return cells.permute(0, 2, 4, 3, 5, 1).reshape(batch, -1, size * size * channels)


def unpatchify(patches: Tensor, size: int) -> Tensor:
    """Invert `patchify` for square images."""
    batch, grid = len(patches), math.isqrt(patches.shape[1])
    cells = patches.reshape(batch, grid, grid, size, size, -1)
    return cells.permute(0, 5, 1, 3, 2, 4).reshape(batch, -1, grid * size, grid * size)


def compute_patch_mask(masks: Tensor, size: int) -> Tensor:
    """Return M_patch: (B, N), True where any pixel of the patch is disturbed in the (B, H, W) uint8 ``masks``.

    The paper uses a binary mask. Ours is blurred for blending, so it is binarised at half of its range.
    """
    return patchify(masks[:, None], size).amax(dim=2) > 127


def compute_recovery_loss(recovered: Tensor, target: Tensor, masked: Tensor) -> Tensor:
    """Return equation 6: each view's mean absolute error over its masked patches, averaged over the views.

    Averaging over all patches at once would give structure views, whose masks are small, a sixth of the loss.
    """
    errors = (recovered - target).abs().mean(dim=2)
    return ((errors * masked).sum(dim=1) / masked.sum(dim=1).clamp(min=1)).mean()
