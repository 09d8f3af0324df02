"""Layer-wise learning-rate decay."""

from collections import defaultdict
from typing import Any

from mmengine.optim import DefaultOptimWrapperConstructor

from mmram.registry import OPTIM_WRAPPER_CONSTRUCTORS


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class LayerDecayConstructor(DefaultOptimWrapperConstructor):
    """Scales the learning rate of each backbone block by ``paramwise_cfg.layer_decay_rate`` relative to the next.

    ``paramwise_cfg.backbone_lr_mult`` scales the entire backbone relative to the randomly initialized heads. Only
    matrices get weight decay. mmpretrain's constructor creates a parameter group per tensor, which defeats a fused
    optimizer; this one creates two per block.
    """

    def add_params(self, params: list[dict], module: Any, *_: Any, **__: Any) -> None:
        layer_depths, groups = module.get_layer_depths(), defaultdict(list)
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                groups[layer_depths.get(parameter, 0), name.endswith('weight') and parameter.ndim > 1].append(parameter)
        for (depth, is_matrix), parameters in groups.items():
            learning_rate = self.base_lr * self.paramwise_cfg['layer_decay_rate'] ** depth
            if depth:
                learning_rate *= self.paramwise_cfg.get('backbone_lr_mult', 1)
            params.append({'params': parameters, 'lr': learning_rate} | ({} if is_matrix else {'weight_decay': 0.0}))
