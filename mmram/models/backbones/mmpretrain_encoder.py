"""Backbones from mmpretrain."""

import inspect
from typing import Any

from mmpretrain.models import VisionTransformer
from mmpretrain.registry import MODELS
from torch import Tensor, nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing

from mmram.errors import InputError
from mmram.models.backbones.base_encoder import Encoder, get_default_out_indices, reshape_to_grid
from mmram.models.backbones.peft import configure_trainable_parameters

_Container = nn.Sequential | nn.ModuleList


class MMPretrainEncoder(Encoder):
    """Any mmpretrain backbone, from its own config. The other arguments are as in `TimmEncoder`."""

    def __init__(
        self, tune: str = 'all', frozen_blocks: int = 0, lora_rank: int = 8, img_size: int = 224, **config: Any
    ) -> None:
        super().__init__()
        backbone_class = MODELS.get(config['type'])
        if backbone_class is None:
            raise InputError(f'mmpretrain has no backbone named {config["type"]!r}.')
        self._is_plain_vit = issubclass(backbone_class, VisionTransformer)
        overrides: dict[str, Any] = {'img_size': img_size, 'gap_before_final_norm': False}
        overrides |= {'out_type': 'raw'} if self._is_plain_vit else {'out_indices': (1, 2, 3)}
        accepted_arguments = inspect.signature(VisionTransformer if self._is_plain_vit else backbone_class).parameters
        self.net = MODELS.build(config | {key: overrides[key] for key in overrides.keys() & accepted_arguments})
        if self._is_plain_vit:
            self.net.out_indices = get_default_out_indices(len(self.net.layers))
        # mmpretrain's weights do not record their input normalisation. For random weights it is irrelevant.
        pretrained = 'Pretrained' in str(config.get('init_cfg'))
        self.normalization = None if pretrained else {'mean': [127.5] * 3, 'std': [127.5] * 3}
        self._blocks = _find_blocks(self.net)
        configure_trainable_parameters(self.net, self._blocks, tune, frozen_blocks, lora_rank)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        layers = self.net(images)[-3:]
        if not self._is_plain_vit:
            return layers[-1].mean(dim=(2, 3)), [stage.permute(0, 2, 3, 1) for stage in layers]
        pooled = layers[-1].mean(dim=1) if self.net.cls_token is None else layers[-1][:, 0]
        return pooled, [reshape_to_grid(tokens[:, self.net.num_extra_tokens :]) for tokens in layers]

    def get_blocks(self) -> list[nn.Module]:
        return self._blocks

    def enable_grad_checkpointing(self) -> None:
        apply_activation_checkpointing(self.net, check_fn=self._blocks.__contains__)


def _find_blocks(module: nn.Module) -> list[nn.Module]:
    """Return the members of containers that are neither leaf layers nor stages. mmpretrain does not mark blocks."""
    blocks = []
    for child in module.children():
        is_stage = isinstance(child, _Container) or isinstance(getattr(child, 'blocks', None), _Container)
        is_block = isinstance(module, _Container) and not is_stage and next(child.children(), None) is not None
        blocks += [child] if is_block else _find_blocks(child)
    return blocks
