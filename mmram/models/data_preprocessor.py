"""Normalising uint8 batches on the device, so that the data loader transfers a quarter of the bytes."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from mmram.registry import MODELS

_MODEL_INPUT_KEYS = ('inputs', 'data_samples', 'labels', 'disturbed', 'generated', 'targets', 'masks', 'features')


@MODELS.register_module()
class FaceDataPreprocessor(BaseDataPreprocessor):
    """Normalises RGB inputs and targets. ``mean`` and ``std`` are pixel values from 0 to 255, as in mmpretrain."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(non_blocking=True)
        for name, values in (('mean', mean), ('std', std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(3, 1, 1))

    def normalize(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def denormalize(self, images: Tensor) -> Tensor:
        return (images * self.std + self.mean).round().clamp(0, 255).to(torch.uint8)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """Move and normalise a batch of `collate_faces`, or a BGR batch of mmpretrain with its ``data_samples``."""
        batch = self.cast_data({key: data[key] for key in _MODEL_INPUT_KEYS if key in data})
        if 'data_samples' in batch:
            inputs = batch['inputs']
            batch['inputs'] = (torch.stack(inputs) if isinstance(inputs, list) else inputs).flip(1)
        return batch | {key: self.normalize(batch[key]) for key in ('inputs', 'targets') if key in batch}
