"""Extensions of mmengine: SAM, a training loop, hooks, metrics, and a runner with safe checkpoint handling."""

import mmram.registry  # noqa: F401  (patches mmpretrain before it is imported)
from mmram.engine.acceleration import AccelerationHook
from mmram.engine.hooks import DivergenceHook, InputSizeHook, ModelCardHook, ProgressHook, RecoveryPanelHook
from mmram.engine.layer_decay import LayerDecayConstructor
from mmram.engine.loop import EpochLoop
from mmram.engine.metrics import DeepfakeMetric, DisturbanceMetric
from mmram.engine.runner import Runner
from mmram.engine.sam import SAMOptimWrapper
from mmram.engine.weight_averaging import WeightAverageHook

__all__ = [
    'AccelerationHook',
    'DeepfakeMetric',
    'DisturbanceMetric',
    'DivergenceHook',
    'EpochLoop',
    'InputSizeHook',
    'LayerDecayConstructor',
    'ModelCardHook',
    'ProgressHook',
    'RecoveryPanelHook',
    'Runner',
    'SAMOptimWrapper',
    'WeightAverageHook',
]
