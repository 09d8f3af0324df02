"""The collate function, which stacks samples into uint8 tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmpretrain.structures import DataSample
from torch import Tensor
from torch.utils.data import default_collate

from mmram.registry import FUNCTIONS


@FUNCTIONS.register_module()
def collate_faces(samples: Sequence[dict[str, Any]], stock: bool = False) -> dict[str, Any]:
    """Stack samples into a batch.

    ``inputs`` is (B, 3, H, W) RGB, and ``labels`` is 1 for each fake row. A test batch has each row's ``keys``. A
    training batch has ``disturbed``, the indices of the D rows to which ``targets`` and the (D, H, W) ``masks`` belong.
    ``generated`` holds the indices of the rows that are generated faces, if there are any.

    With ``stock``, the batch is what mmpretrain's own classifiers expect: BGR, with a data sample for each row.
    """
    batch = _collate_test_batch(samples) if 'key' in samples[0] else _collate_training_batch(samples)
    if stock:
        batch['inputs'] = batch['inputs'].flip(1).contiguous()
        batch['data_samples'] = [DataSample().set_gt_label(label) for label in batch['labels'].tolist()]
    return batch


def _collate_test_batch(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    keys, labels = (torch.tensor([sample[name] for sample in samples]) for name in ('key', 'label'))
    return {'inputs': _stack_images([sample['img'] for sample in samples]), 'labels': labels, 'keys': keys}


def _collate_training_batch(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    rows = [
        (view, sample)
        for view in ('disturbed', 'deepfake', 'generated', 'real')
        for sample in samples
        if view in sample
    ]
    batch = {
        'inputs': _stack_images([sample[view] for view, sample in rows]),
        'labels': torch.tensor([int(view != 'real') for view, _ in rows]),
    }
    if disturbed := {row: sample for row, (view, sample) in enumerate(rows) if view == 'disturbed'}:
        batch['disturbed'] = torch.tensor(list(disturbed))
        batch['targets'] = _stack_images([sample['target'] for sample in disturbed.values()])
        batch['masks'] = _stack_arrays([sample['mask'] for sample in disturbed.values()])
    if generated := [row for row, (view, _) in enumerate(rows) if view == 'generated']:
        batch['generated'] = torch.tensor(generated)
    return batch


def _stack_arrays(arrays: Sequence[np.ndarray]) -> Tensor:
    """Stack with torch's collate function, which in a worker writes directly to shared memory."""
    return default_collate(list(arrays))


def _stack_images(images: Sequence[np.ndarray]) -> Tensor:
    return _stack_arrays(images).permute(0, 3, 1, 2)
