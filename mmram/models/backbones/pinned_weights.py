"""Loading CLIP's pinned weights block by block, so that a truncated network downloads and holds only its own blocks.

A shipped detector stores only its trained weights, so its frozen weights must be exactly these.
"""

from typing import Any

import torch
from timm.models.vision_transformer import checkpoint_filter_fn

from mmram.errors import InputError
from mmram.utils.pinned_tensors import read_pinned_tensors


def load_pinned_weights(net: Any, model_name: str) -> None:
    """Load the weights of ``model_name`` into ``net``, a timm network that may have fewer blocks."""
    loaded_names: set[str] = set()
    parts = (
        {name: torch.from_numpy(array) for name, array in arrays.items()}
        for arrays in read_pinned_tensors(model_name, len(net.blocks))
    )
    stem = next(parts)
    for block in parts:
        state_dict = checkpoint_filter_fn(stem | block, net)  # it detects CLIP's naming from the stem's keys
        loaded_names |= state_dict.keys()
        try:
            net.load_state_dict(state_dict, strict=False)
        except RuntimeError as error:
            raise InputError(f'The weights of {model_name} have other shapes than model.backbone specifies.') from error
        del state_dict, block  # otherwise two blocks would be in memory
    for name, weight in net.named_parameters():
        is_added_layer = 'lora_' in name or name.startswith('attn_pool.')
        if weight.ndim > 1 and not is_added_layer and name.replace('original_layer.', '') not in loaded_names:
            raise InputError(
                f'The pretrained weights have no {name}. Check that model.backbone.depth does not exceed their depth.'
            )
