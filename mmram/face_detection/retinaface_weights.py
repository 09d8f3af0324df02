"""RetinaFace's published weights as numpy arrays, prepared for inference without torch."""

import io
import math
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from mmram.face_detection.model_files import RETINAFACE

COARSE_TEMPLATE, FINE_TEMPLATE = (Path(__file__).with_name(f'retinaface-{name}.onnx') for name in ('coarse', 'fine'))
WEIGHT_PREFIX = 'weights.'  # of the initializers in those graph templates
_LEVEL_COUNT = 3
_BATCH_NORM_EPSILON = 1e-5
_Convolution = tuple[np.ndarray, np.ndarray]  # weight and bias


def format_weight_name(layer_name: str, parameter_name: str) -> str:
    """Return a name without dots, which torch does not allow in a parameter's name."""
    return f'{layer_name}.{parameter_name}'.replace('.', '_')


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """Return the weight and the bias of each convolution, for RGB input, by `format_weight_name`."""
    state = _parse_state_dict(RETINAFACE.read(path))
    convolutions = _fold_batch_norms(state) | _join_heads(state)
    # The weights expect BGR. Reversing the first layer's input channels gives the same sums on RGB.
    weight, bias = convolutions['body.stage1.0.0']
    convolutions['body.stage1.0.0'] = weight[:, ::-1].copy(), bias
    return {
        format_weight_name(layer_name, parameter_name): array
        for layer_name, arrays in convolutions.items()
        for parameter_name, array in zip(('weight', 'bias'), arrays, strict=True)
    }


class _StateDictUnpickler(pickle.Unpickler):
    """Builds a state dict of contiguous tensors as views of ``storages``, which are allocated but not filled."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        return {
            'OrderedDict': OrderedDict,
            'FloatStorage': '<f4',
            'LongStorage': '<i8',
            '_rebuild_tensor_v2': lambda storage, offset, shape, *_: storage[offset:][: math.prod(shape)].reshape(
                shape
            ),
        }[name]

    def persistent_load(self, identifier: Any) -> np.ndarray:
        _, dtype, key, _, element_count, _ = identifier
        return self.storages.setdefault(key, np.empty(element_count, dtype))


def _parse_state_dict(content: bytes) -> dict[str, np.ndarray]:
    """Parse torch's format from before version 1.6: five pickles, and then each storage after its 8-byte length."""
    file = io.BytesIO(content)
    for _ in ('magic number', 'protocol version', 'system information'):
        _StateDictUnpickler(file).load()
    state = (unpickler := _StateDictUnpickler(file)).load()
    for key in _StateDictUnpickler(file).load():
        file.seek(8, io.SEEK_CUR)
        file.readinto(unpickler.storages[key].data)
    return state


def _fold_batch_norms(state: dict[str, np.ndarray]) -> dict[str, _Convolution]:
    """Return each convolution with the BatchNorm that follows it folded in."""
    convolutions = {}
    for key in state:
        if key.endswith('.running_mean'):
            parent, index, _ = key.rsplit('.', 2)
            name = f'{parent}.{int(index) - 1}'
            mean, variance, gain, shift = (
                state[f'{parent}.{index}.{part}'] for part in ('running_mean', 'running_var', 'weight', 'bias')
            )
            inverse_std = 1 / np.sqrt(variance + _BATCH_NORM_EPSILON)
            weight = state[f'{name}.weight'] * (gain * inverse_std)[:, None, None, None]
            convolutions[name] = weight, shift - mean * inverse_std * gain
    return convolutions


def _join_heads(state: dict[str, np.ndarray]) -> dict[str, _Convolution]:
    """Return each pyramid level's three heads as one convolution, ordered by anchor."""

    def join_parameter(level: int, part: str) -> np.ndarray:
        heads = [np.split(state[f'{head}Head.{level}.conv1x1.{part}'], 2) for head in ('Class', 'Bbox', 'Landmark')]
        return np.concatenate([head[anchor] for anchor in range(2) for head in heads])

    return {
        f'head{level}': (join_parameter(level, 'weight'), join_parameter(level, 'bias'))
        for level in range(_LEVEL_COUNT)
    }
