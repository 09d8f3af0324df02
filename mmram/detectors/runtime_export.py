"""Opening a runtime export: a directory with an int8 graph, which scores without torch and without a network."""

from typing import TYPE_CHECKING

import numpy as np

from mmram.detectors.saved_model import SavedModel
from mmram.errors import InputError, get_first_line
from mmram.face_detection.model_files import RETINAFACE, find_model_file
from mmram.utils.cache import get_cache_directory
from mmram.utils.fileio import write_bytes
from mmram.utils.onnx_cache import is_onnxruntime_error, open_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def open_runtime_graph(saved_model: SavedModel) -> InferenceSession:
    """Return a session for the export's graph, after checking on a blank face that it matches the description."""
    path, output_count = saved_model.weights_path, len(saved_model.description.output_names)
    blank_face = np.zeros((1, saved_model.crop_rule.size, saved_model.crop_rule.size, 3), np.uint8)
    try:
        session = open_session(path)
        _, logits = session.run(['scores', 'logits'], {'faces': blank_face})
    except Exception as error:
        # ONNX Runtime's Python layer raises ValueError for a missing input.
        if not (is_onnxruntime_error(error) or isinstance(error, ValueError)):
            raise
        raise InputError(
            f'{path} is corrupt or does not match its description ({get_first_line(error):.200}). '
            'Copy or export the model again.'
        ) from None
    if np.shape(logits) != (1, output_count):
        raise InputError(
            f'{path} gives logits of shape {np.shape(logits)}, but its description has {output_count} output_names. '
            'Copy or export the model again.'
        )
    return session


def cache_face_detector_weights(saved_model: SavedModel) -> None:
    """Copy the export's RetinaFace weights to the cache if no search directory has them, to avoid their download."""
    bundled_path = saved_model.weights_path.with_name(RETINAFACE.name)
    if bundled_path.is_file() and find_model_file(RETINAFACE.name) is None:
        write_bytes(get_cache_directory() / RETINAFACE.name, RETINAFACE.read(bundled_path))
