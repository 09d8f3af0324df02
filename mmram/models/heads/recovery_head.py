"""RAE's decoder, which recovers the real appearance of disturbed patches."""

import torch
from mmpretrain.models.utils import build_2d_sincos_position_embedding
from timm.models import checkpoint_seq
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from mmram.models.losses import compute_recovery_loss, patchify
from mmram.registry import MODELS


@MODELS.register_module()
class RecoveryHead(nn.Module):
    """Replaces the disturbed tokens with a mask token, and predicts every patch's pixels.

    Args:
        width: The tokens' channel count. RAE sets it, with ``grid``, the tokens per row, and ``patch_size``.
        depth: The number of transformer blocks.
    """

    positions: Tensor

    def __init__(self, width: int, grid: int, patch_size: int, depth: int = 8) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.mask_token = nn.Parameter(0.02 * torch.randn(width))
        self.register_buffer('positions', build_2d_sincos_position_embedding(grid, width), persistent=False)
        head_count = width // 64 if width % 64 == 0 else 1
        self.blocks = nn.Sequential(*(Block(width, head_count, qkv_bias=True) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.pixels = nn.Linear(width, 3 * patch_size**2)
        self.grad_checkpointing = False
        for layer in self.modules():
            if isinstance(layer, nn.Linear):  # as in MAE
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, masked: Tensor) -> Tensor:
        """Return (B, N, p * p * 3) pixels from (B, h, w, D) tokens and a (B, N) mask that is True where disturbed."""
        x = torch.where(masked[..., None], self.mask_token, tokens.flatten(1, 2)) + self.positions
        return self.pixels(self.norm(checkpoint_seq(self.blocks, x) if self.grad_checkpointing else self.blocks(x)))

    def loss(self, recovered: Tensor, targets: Tensor, masked: Tensor) -> Tensor:
        """Return the loss of equation 6 against ``targets``, the (B, 3, H, W) images before the disturbance."""
        return compute_recovery_loss(recovered, patchify(targets, self.patch_size), masked)
