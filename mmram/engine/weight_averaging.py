"""Stochastic weight averaging (Izmailov et al., UAI 2018) over the later epochs of a run."""

from typing import Any

import torch
from mmengine.hooks import Hook
from torch import Tensor
from torch.optim.swa_utils import get_swa_multi_avg_fn

from mmram.engine.acceleration import unwrap_model
from mmram.engine.migrations import migrate_weight_average
from mmram.registry import HOOKS

_CHECKPOINT_KEY = 'weight_average'


@HOOKS.register_module()
class WeightAverageHook(Hook):
    """Puts the mean of the trainable weights after each epoch into the last checkpoint.

    mmengine's ``EMAHook`` and torch's ``AveragedModel`` would copy a frozen backbone too. A checkpoint holds one
    running mean. The last one also holds the unaveraged weights, from which a run that is extended continues.

    Args:
        skipped: The fraction of the epochs, at the start, that the mean leaves out.
    """

    def __init__(self, skipped: float = 0.25) -> None:
        self.skipped = skipped
        self._count = 0
        self._mean: dict[str, Tensor] = {}
        self._unaveraged: dict[str, Tensor] = {}

    def _get_first_epoch(self, runner: Any) -> int:
        return min(int(self.skipped * runner.max_epochs), runner.max_epochs - 1)

    @torch.no_grad()
    def after_train_epoch(self, runner: Any) -> None:
        if runner.epoch < self._get_first_epoch(runner):
            return
        trainable = {
            name: weight for name, weight in unwrap_model(runner.model).named_parameters() if weight.requires_grad
        }
        weights = {name: weight.to('cpu', copy=True) for name, weight in trainable.items()}
        if self._count:
            get_swa_multi_avg_fn()([self._mean[name] for name in weights], list(weights.values()), self._count)
        else:
            self._mean = weights
        self._count += 1
        if self.is_last_train_epoch(runner):
            self._unaveraged = weights
            for name, weight in trainable.items():
                weight.copy_(self._mean[name])

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        checkpoint[_CHECKPOINT_KEY] = {'mean': self._mean, 'count': self._count, 'unaveraged': self._unaveraged}

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if not runner._resume:
            return
        finished_epochs, first_epoch = checkpoint['meta']['epoch'], self._get_first_epoch(runner)
        state = checkpoint.get(_CHECKPOINT_KEY) or migrate_weight_average(checkpoint, first_epoch)
        if state and finished_epochs < runner.max_epochs:
            checkpoint['state_dict'].update(state['unaveraged'])
            # In an extended run, the stored mean stands in for those of its epochs that are still to be averaged.
            self._count = max(min(state['count'], finished_epochs - first_epoch), 0)
            self._mean = state['mean'] if self._count else {}
