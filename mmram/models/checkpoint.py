"""Reading weights files without executing any code in them."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

import mmram.registry  # noqa: F401  (allows mmengine's log history in the restricted unpickler)
from mmram.errors import CorruptWeightsError, InputError, was_raised_in


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return an mmengine checkpoint on the CPU, read with the restricted unpickler."""
    if not path.is_file():
        raise InputError(f'There is no checkpoint at {path}. Training writes epoch_N.pth in its work directory.')
    if not zipfile.is_zipfile(path):
        raise CorruptWeightsError(path)
    try:
        checkpoint = torch.load(path, map_location='cpu', weights_only=True)
    except (pickle.UnpicklingError, TypeError) as error:
        if isinstance(error, TypeError) and not was_raised_in(error, r'torch\._weights_only_unpickler\.'):
            raise
        raise InputError(f'{path} is rejected: it holds pickled objects, and loading them could run code.') from None
    except RuntimeError, EOFError:
        raise CorruptWeightsError(path) from None
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get('state_dict'), dict):
        raise InputError(f'{path} is not an mmengine checkpoint: it has no state_dict.')
    checkpoint.setdefault('meta', {})
    return checkpoint


def read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError:
        raise CorruptWeightsError(path) from None


def load_state_dict_strict(model: nn.Module, state_dict: dict[str, Tensor], path: Path) -> None:
    """Load ``state_dict``, or raise on any mismatch: a weight left random would give plausible, meaningless scores."""
    actual_shapes, expected_shapes = (
        {name: getattr(tensor, 'shape', None) for name, tensor in weights.items()}
        for weights in (state_dict, model.state_dict())
    )
    if mismatched_names := sorted({name for name, _ in actual_shapes.items() ^ expected_shapes.items()}):
        raise InputError(
            f'{path} does not fit this model: {len(mismatched_names)} weights are missing, extra or of another shape, '
            f'such as {mismatched_names[0]}. Use the config that it was trained with.'
        )
    model.load_state_dict(state_dict)
