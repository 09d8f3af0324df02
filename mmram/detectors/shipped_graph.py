"""Building a shipped detector's int8 graph without torch, from its template, its adapters and the pinned CLIP."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from mmram.detectors.quantization import quantize_weight
from mmram.detectors.saved_model import SavedModel
from mmram.utils.onnx_templates import fill_template
from mmram.utils.pinned_tensors import read_pinned_tensors

# From CLIP's names to those of timm's network in a `Classifier`, applied in this order.
_RENAMES = {
    'visual.': 'backbone.net.',
    'conv1': 'patch_embed.proj',
    'class_embedding': 'cls_token',
    'positional_embedding': 'pos_embed',
    'transformer.resblocks': 'blocks',
    'ln_pre': 'norm_pre',
    'ln_post': 'norm',
    'ln_': 'norm',
    'in_proj_': 'qkv.',
    'out_proj': 'proj',
    'c_fc': 'fc1',
    'c_proj': 'fc2',
}


def build_shipped_graph(saved_model: SavedModel, output_path: Path) -> None:
    fill_template(saved_model.graph_template, _iterate_weights(saved_model), output_path)


def _iterate_weights(saved_model: SavedModel) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the weights of the `Classifier` by name, with adapters merged and the blocks' linear layers quantized."""
    trained_weights = {name: array.astype(np.float32) for name, array in load_file(saved_model.weights_path).items()}
    yield from trained_weights.items()
    backbone = saved_model.architecture.backbone
    for tensors in read_pinned_tensors(backbone.model_name or '', backbone.depth):
        for clip_name, array in tensors.items():
            name = _convert_name(clip_name)
            layer_name, _, parameter_name = name.rpartition('.')
            if parameter_name == 'cls_token':
                yield name, array[None, None]
            elif parameter_name == 'pos_embed':
                grid_size = saved_model.crop_rule.size // tensors['visual.conv1.weight'].shape[-1]
                yield name, _resample_position_embedding(array, grid_size)[None]
            elif parameter_name == 'weight' and array.ndim == 2:
                if (lora_up := trained_weights.get(f'{layer_name}.lora_up.weight')) is not None:
                    array += lora_up @ trained_weights[f'{layer_name}.lora_down.weight']
                yield from ((f'{layer_name}.{key}', value) for key, value in quantize_weight(array).items())
            else:
                yield name, array


def _convert_name(name: str) -> str:
    for clip_text, timm_text in _RENAMES.items():
        name = name.replace(clip_text, timm_text)
    return name


def _resample_position_embedding(embedding: np.ndarray, grid_size: int) -> np.ndarray:
    """Resize (1 + N, C) to (1 + grid_size², C) with the antialiased bicubic filter of timm, which is Pillow's."""
    source_size = math.isqrt(len(embedding) - 1)
    channels = embedding[1:].T.reshape(-1, source_size, source_size)
    resized = [
        Image.fromarray(channel).resize((grid_size, grid_size), Image.Resampling.BICUBIC) for channel in channels
    ]
    return np.concatenate([embedding[:1], np.stack([np.asarray(channel).ravel() for channel in resized], axis=1)])
