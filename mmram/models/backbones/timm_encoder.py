"""Backbones from timm."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from mmram.errors import InputError
from mmram.models.backbones.base_encoder import Encoder, get_default_out_indices, reshape_to_grid
from mmram.models.backbones.peft import configure_trainable_parameters
from mmram.models.backbones.pinned_weights import load_pinned_weights
from mmram.models.backbones.timm_weights import load_pretrained_state_dict
from mmram.registry import MODELS
from mmram.utils.pinned_tensors import PINNED_WEIGHTS


@MODELS.register_module()
class TimmEncoder(Encoder):
    """A transformer or a hierarchical network from timm.

    Args:
        model_name: timm's name, with the tag of its weights.
        pretrained: True for timm's weights, or a local file of them. `init_weights` loads them, so testing downloads
            nothing.
        layers: The blocks of a transformer that give the maps, counted from 1 or from -1. By default, each third.
        tune: What training changes: 'all', 'norms' (normalisation layers and biases), 'lora' (adapters) or 'none'.
        frozen_blocks: The number of leading blocks that are frozen, and need no backward pass.
        lora_rank: The adapters' rank.
        img_size: The input size in pixels. RAE sets it.
        **arguments: For ``timm.create_model``. A smaller ``depth`` keeps the first blocks.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool | str = True,
        layers: Sequence[int] | None = None,
        tune: str = 'all',
        frozen_blocks: int = 0,
        lora_rank: int = 8,
        img_size: int = 224,
        **arguments: Any,
    ) -> None:
        super().__init__()
        if not timm.is_model(model_name):
            raise InputError(f'timm has no model named {model_name!r}. `timm.list_pretrained()` lists them.')
        if getattr(timm.get_pretrained_cfg(model_name), 'fixed_input_size', False):
            arguments['img_size'] = img_size
        self.pretrained = pretrained
        self._arguments: dict[str, Any] = dict(arguments, model_name=model_name, num_classes=0)
        self.net = timm.create_model(**self._arguments)
        self.normalization = {key: [255 * value for value in self.net.pretrained_cfg[key]] for key in ('mean', 'std')}
        self._out_indices = (
            _resolve_out_indices(layers, len(self.net.blocks)) if hasattr(self.net, 'num_prefix_tokens') else None
        )
        configure_trainable_parameters(self.net, self.get_blocks(), tune, frozen_blocks, lora_rank)

    def init_weights(self) -> None:
        """Load the pretrained weights. The network's own ``init_weights`` is not called: it would randomise them."""
        if self.pretrained is True and self._arguments['model_name'] in PINNED_WEIGHTS and not self.is_init:
            load_pinned_weights(self.net, self._arguments['model_name'])
        elif self.pretrained and not self.is_init:
            self.net.load_state_dict(
                load_pretrained_state_dict(self._arguments, self._get_pretrained_overlay()), strict=False
            )
        self._is_init = True

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        if self._out_indices is not None:
            final, layers = self.net.forward_intermediates(images, self._out_indices, output_fmt='NLC')
            return self.net.forward_head(final, pre_logits=True), [reshape_to_grid(tokens) for tokens in layers]
        if hasattr(self.net, 'forward_intermediates'):
            final, stages = self.net.forward_intermediates(images, indices=3)
        else:  # older networks, such as Xception, expose only their last map
            stages = [final := self.net.forward_features(images)]
        return self.net.forward_head(final, pre_logits=True), [stage.permute(0, 2, 3, 1) for stage in stages]

    def get_blocks(self) -> list[nn.Module]:
        """Return the numbered modules among timm's groups for layer-wise learning rate decay."""
        groups = self.net.group_matcher()['blocks']
        patterns = [groups] if isinstance(groups, str) else [pattern for pattern, _ in groups]
        return [
            module
            for name, module in self.net.named_modules()
            if name[-1:].isdigit() and any(re.fullmatch(pattern, name) for pattern in patterns)
        ]

    def enable_grad_checkpointing(self) -> None:
        self.net.set_grad_checkpointing()

    def _get_pretrained_overlay(self) -> dict[str, Any]:
        """Return timm's ``pretrained_cfg_overlay`` for a local weights file, or an empty one."""
        if not isinstance(self.pretrained, str):
            return {}
        if not (path := Path(self.pretrained).expanduser()).is_file():
            raise InputError(f'model.backbone.pretrained names {path}, which is not a file.')
        return {'file': str(path), 'custom_load': path.suffix == '.npz'}


def _resolve_out_indices(layers: Sequence[int] | None, depth: int) -> list[int]:
    """Convert ``layers``, counted from 1 or from -1, to zero-based block indices."""
    if layers is None:
        return get_default_out_indices(depth)
    if not layers or not all(1 <= abs(layer) <= depth for layer in layers):
        raise InputError(f'model.backbone.layers is {list(layers)}. Name blocks from 1 to its depth, {depth}.')
    return [layer - 1 if layer > 0 else depth + layer for layer in layers]
