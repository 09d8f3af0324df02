"""Parameter-efficient fine-tuning of a pretrained backbone: LoRA, normalisation layers, and frozen blocks."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from mmram.errors import InputError


def configure_trainable_parameters(
    net: nn.Module, blocks: Sequence[nn.Module], tune: str, frozen_blocks: int, lora_rank: int
) -> None:
    """Set ``requires_grad`` and add adapters in place. The arguments are those of `TimmEncoder`."""
    if tune not in ('all', 'norms', 'lora', 'none'):
        raise InputError(f"model.backbone.tune is {tune!r}. Choose 'all', 'norms', 'lora' or 'none'.")
    if tune != 'all':
        net.requires_grad_(False)
    if tune == 'norms':
        _unfreeze_norms_and_biases(net)
    if tune == 'lora':
        for block in blocks[frozen_blocks:]:
            _add_lora_adapters(block, lora_rank)
    if frozen_blocks:
        _freeze_below(net, blocks[frozen_blocks:])


def _unfreeze_norms_and_biases(net: nn.Module) -> None:
    for module in net.modules():
        for name, parameter in module.named_parameters(recurse=False):
            parameter.requires_grad_(name == 'bias' or 'Norm' in type(module).__name__)


def _add_lora_adapters(block: nn.Module, rank: int) -> None:
    from mmpretrain.models.peft.lora import LoRALinear

    for name, layer in list(block.named_modules()):
        if isinstance(layer, nn.Linear):
            lora_layer = LoRALinear(layer, alpha=rank, rank=rank)
            lora_layer.register_load_state_dict_pre_hook(_remap_unadapted_weights)
            block.set_submodule(name, lora_layer)


def _freeze_below(net: nn.Module, trainable_blocks: Sequence[nn.Module]) -> None:
    """Freeze every parameter that precedes the first one of ``trainable_blocks``."""
    trainable_parameters = set(nn.ModuleList(trainable_blocks).parameters())
    for parameter in takewhile(lambda parameter: parameter not in trainable_parameters, net.parameters()):
        parameter.requires_grad_(False)


@torch.no_grad()
def merge_lora_adapters(model: nn.Module) -> None:
    """Fold each LoRA adapter into its layer in place, which restores the original architecture."""
    layer: Any
    for name, layer in list(model.named_modules()):
        if hasattr(layer, 'lora_up'):
            layer.original_layer.weight += layer.scaling * layer.lora_up.weight @ layer.lora_down.weight
            model.set_submodule(name, layer.original_layer)


def _remap_unadapted_weights(_: nn.Module, state_dict: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """Rename a pretrained layer's keys in ``state_dict`` to those of the layer inside its adapter."""
    for name in ('weight', 'bias'):
        if prefix + name in state_dict:
            state_dict[f'{prefix}original_layer.{name}'] = state_dict.pop(prefix + name)
