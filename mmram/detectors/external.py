"""Third-party detectors as scorers: an object in a Python module, or an ONNX file with its crop rule."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from mmram.detectors.description import InputSize, Margin
from mmram.detectors.schema import VersionedDocument
from mmram.detectors.scorer import FunctionScorer, Scorer
from mmram.errors import InputError, get_first_line
from mmram.face_detection.geometry import CropRule
from mmram.utils.fileio import read_text
from mmram.utils.imports import import_user_module
from mmram.utils.onnx_cache import is_onnxruntime_error, open_session

PYTHON_PREFIX = 'python:'
_ChannelValues = Annotated[list[float], Field(min_length=3, max_length=3)]


class OnnxModelConfig(VersionedDocument):
    """The preprocessing for a graph with a (1, 3, size, size) float32 input, and the meaning of its first output."""

    ERROR_HINT: ClassVar[str] = 'Correct it: it needs size, margin, mean, std and output.'

    size: InputSize
    margin: Margin
    mean: _ChannelValues  # in pixel values from 0 to 255, in the order of ``channels``
    std: _ChannelValues
    channels: Literal['rgb', 'bgr'] = 'rgb'
    output: Literal['logits', 'probabilities']  # of fake alone, or of real and then fake


def load_python_scorer(name: str) -> tuple[Scorer, Path]:
    """Return the scorer that 'python:MODULE:NAME' names, and the path of its module."""
    module_name, _, attribute = name.removeprefix(PYTHON_PREFIX).partition(':')
    module = import_user_module(module_name)
    if not isinstance(scorer := getattr(module, attribute, None), Scorer):
        raise InputError(f'{name} is not a Scorer. Write {PYTHON_PREFIX}MODULE:NAME, where NAME is a FunctionScorer.')
    return scorer, Path(module.__file__ or '')


def get_crop_config_path(graph_path: Path) -> Path:
    return graph_path.with_suffix('.crop.json')


def load_onnx_scorer(path: Path) -> Scorer:
    """Return a scorer for the graph at ``path``, configured by the .crop.json file beside it."""
    if not (config_path := get_crop_config_path(path)).is_file():
        raise InputError(
            f'{path} needs its crop rule in {config_path.name}, such as {{"size": 224, "margin": 0.15, '
            '"mean": [128, 128, 128], "std": [128, 128, 128], "output": "logits"}. '
            'For an export of mmram, name its directory.'
        )
    config = OnnxModelConfig.parse(read_text(config_path), config_path)
    try:
        session = open_session(path)
    except Exception as error:
        if not is_onnxruntime_error(error):
            raise
        raise InputError(f'{path} is not an ONNX model that can run here ({get_first_line(error):.200}).') from None
    if len(session.get_inputs()) != 1 or not session.get_outputs()[0].type.startswith('tensor'):
        raise InputError(f'{path} does not take one tensor and give one. Export it from faces to scores alone.')

    def score_face(face: np.ndarray) -> float:
        pixels = (face[..., :: 1 if config.channels == 'rgb' else -1] - np.array(config.mean)) / config.std
        inputs = {session.get_inputs()[0].name: pixels.transpose(2, 0, 1)[None].astype(np.float32)}
        try:
            values = session.run(None, inputs)[0].ravel()
        except Exception as error:
            if not is_onnxruntime_error(error):
                raise
            raise InputError(
                f'{path} does not take the faces of {config_path.name} ({get_first_line(error):.200}).'
            ) from None
        if len(values) > 2:
            raise InputError(f'{path} gives {len(values)} numbers for a face. It must give one or two.')
        if config.output == 'probabilities':
            return values[-1]
        return 0.5 + 0.5 * np.tanh(float(values[-1] - values[:-1].sum()) / 2)

    return FunctionScorer(lambda faces: [score_face(face) for face in faces], CropRule(config.size, config.margin))
