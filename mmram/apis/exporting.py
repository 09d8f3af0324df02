"""Exporting a model as a directory for serving, without its decoder."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from mmram.detectors.calibration_file import Calibration, read_calibration
from mmram.detectors.description import ModelDescription
from mmram.detectors.loading import open_saved_model
from mmram.detectors.onnx_engine import build_graph
from mmram.detectors.runtime_export import cache_face_detector_weights, open_runtime_graph
from mmram.detectors.saved_model import CALIBRATION_FILE, DESCRIPTION_FILE, RUNTIME_GRAPH_FILE, WEIGHTS_FILE, SavedModel
from mmram.errors import InputError
from mmram.face_detection.model_files import RETINAFACE
from mmram.utils.fileio import atomic_write
from mmram.utils.onnx_cache import open_session

# Functions import torch where they need it, since a shipped detector's runtime export works without it.
if TYPE_CHECKING:
    from torch import Tensor

    from mmram.models.classifier import Classifier

ONNX_FILE = 'model.onnx'
_TUNING_ARGUMENTS = ('tune', 'lora_rank', 'frozen_blocks')
_TEST_IMAGE_COUNT, _SCORE_TOLERANCE = 3, 1e-3


def export(
    checkpoint: str | Path, out: str | Path, onnx: bool = False, training_hashes: bool = False, runtime: bool = False
) -> Path:
    """Write the model and its calibration to the directory ``out`` atomically, and return that directory.

    Args:
        onnx: Also write a float32 graph with a dynamic batch size, for other programs.
        training_hashes: Keep the content hashes of the training clips. They let `calibrate` and `test` detect a leak,
            and let anyone who has the export test whether a clip was trained on.
        runtime: Write the int8 graph instead of the weights, with RetinaFace's file. That needs neither torch nor a
            network to run, and cannot be fine-tuned.
    """
    if onnx and runtime:
        raise InputError('--onnx and --runtime write different exports. Pass one of them.')
    out = Path(out).expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f'{out} exists and is not an empty directory. Remove it, or choose another --out.')
    saved_model = open_saved_model(checkpoint)
    description = saved_model.description
    if not training_hashes:
        description = description.model_copy(update={'trained_on': []})
    calibration = read_calibration(saved_model.calibration_path, saved_model.hashes)
    with atomic_write(out) as directory:
        if runtime:
            _check_int8_calibration(calibration, saved_model.calibration_path)
            _write_runtime_export(directory, description, saved_model)
        else:
            _write_weights_export(directory, description, saved_model, onnx)
        if calibration:
            calibration.write(directory / CALIBRATION_FILE, SavedModel.open(directory).hashes)
    return out


def write_model_directory(
    directory: Path, description: ModelDescription, model: dict[str, Any], state_dict: Mapping[str, Tensor]
) -> None:
    """Create ``directory`` with the description and the weights. The caller makes it visible atomically."""
    from safetensors.torch import save

    _create_export_directory(directory, description.model_copy(update={'model': model}))
    (directory / WEIGHTS_FILE).write_bytes(save({name: tensor.contiguous() for name, tensor in state_dict.items()}))


def _create_export_directory(directory: Path, description: ModelDescription) -> None:
    directory.mkdir()
    text = description.model_copy(update={'version': ModelDescription.LATEST_VERSION}).model_dump_json()
    (directory / DESCRIPTION_FILE).write_text(text + '\n', encoding='utf-8')


def _check_int8_calibration(calibration: Calibration, path: Path) -> None:
    """Reject thresholds that were measured in float32, since their false-positive rate does not hold in int8."""
    media_types = list(calibration.thresholds) + [
        distribution.media_type
        for distribution in calibration.null_distributions
        if distribution.method is None or distribution.method.engine != 'int8'
    ]
    if media_types:
        raise InputError(
            f'The {media_types[0]} threshold in {path} was not measured in int8, so it would not hold for the exported '
            'graph. Run `mmram calibrate` again with --engine int8. Or move that file away, and calibrate the export.'
        )


def _write_runtime_export(directory: Path, description: ModelDescription, saved_model: SavedModel) -> None:
    _create_export_directory(directory, description)
    cache_face_detector_weights(saved_model)
    shutil.copyfile(RETINAFACE.fetch(), directory / RETINAFACE.name)
    if saved_model.is_runtime_export:
        shutil.copyfile(saved_model.weights_path, directory / RUNTIME_GRAPH_FILE)
    else:
        build_graph(saved_model, True, directory / RUNTIME_GRAPH_FILE)
    open_runtime_graph(SavedModel.open(directory))


def _write_weights_export(directory: Path, description: ModelDescription, saved_model: SavedModel, onnx: bool) -> None:
    """Write the weights with their adapters merged, and check that each written file gives the model's scores."""
    test_images = _make_test_images(saved_model.crop_rule.size)
    expected = _compute_scores(saved_model.build_classifier(merge_lora=False), test_images)
    model = saved_model.build_classifier()
    model_config: Any = description.model
    backbone = {key: value for key, value in model_config['backbone'].items() if key not in _TUNING_ARGUMENTS}
    write_model_directory(directory, description, model_config | {'backbone': backbone}, model.state_dict())
    _check_scores(_compute_scores(SavedModel.open(directory).build_classifier(), test_images), expected, WEIGHTS_FILE)
    if onnx:
        from mmram.detectors.onnx_export import export_score_graph

        export_score_graph(model, saved_model.crop_rule.size, directory / ONNX_FILE)
        _check_scores(open_session(directory / ONNX_FILE).run(None, {'faces': test_images})[0], expected, ONNX_FILE)


def _make_test_images(size: int) -> np.ndarray:
    """Return (N, size, size, 3) uint8 noise images with structure at several scales."""
    rng = np.random.default_rng(0)
    return np.stack(
        [
            cv2.resize(rng.integers(256, size=(4 << 2 * index,) * 2 + (3,), dtype=np.uint8), (size, size))
            for index in range(_TEST_IMAGE_COUNT)
        ]
    )


def _compute_scores(model: Classifier, faces: np.ndarray) -> np.ndarray:
    import torch

    with torch.inference_mode():
        return model(torch.from_numpy(faces))['scores'].numpy()


def _check_scores(actual: np.ndarray, expected: np.ndarray, name: str) -> None:
    if not (max_error := np.abs(actual - expected).max()) <= _SCORE_TOLERANCE:
        raise InputError(
            f"The exported {name} would differ from the checkpoint's scores by {max_error:.2g}, so its "
            'thresholds would not hold. Nothing is written. Score with the checkpoint itself.'
        )
