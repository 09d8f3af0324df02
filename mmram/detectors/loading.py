"""Loading a detector from any supported source, and selecting its engine."""

import hashlib
import os
import sys
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from mmram.detectors import external
from mmram.detectors.calibration_file import Calibration, ModelHashes, read_calibration
from mmram.detectors.onnx_engine import OnnxScorer
from mmram.detectors.runtime_export import cache_face_detector_weights
from mmram.detectors.saved_model import (
    CALIBRATION_FILE,
    DEFAULT_MODEL_NAME,
    DESCRIPTION_FILE,
    RUNTIME_GRAPH_FILE,
    SHIPPED_DIRECTORY,
    WEIGHTS_FILE,
    SavedModel,
    list_shipped_models,
)
from mmram.detectors.scorer import Scorer
from mmram.errors import ConversionError, InputError, InternalError, format_internal_error
from mmram.face_detection.model_files import RETINAFACE
from mmram.utils.device import select_inference_device
from mmram.utils.fileio import compute_sha256, escape_path
from mmram.utils.hub import HUB_PREFIX, download_snapshot

ENGINES = ('onnx', 'int8', 'torch')
ModelSource = str | os.PathLike | Scorer | None


@dataclass(frozen=True)
class Detector:
    """A scorer with its identity, its calibration file and its training metadata."""

    name: str
    scorer: Scorer
    hashes: ModelHashes = field(default_factory=ModelHashes)
    calibration_path: Path | None = None
    face_detector: str = 'retinaface'
    training_hashes: frozenset[str] | None = field(default=None, repr=False)  # the content hashes of its training clips
    read_only: bool = False  # its files are in the package or in the hub's cache

    @property
    def sha256(self) -> str:
        """The SHA-256 of the weights."""
        return self.hashes.weights

    @property
    def identity(self) -> str:
        """The SHA-256 of everything that changes the scores. It is empty for a `Scorer` object, which has no file."""
        return self.hashes.identity

    def load_calibration(self, quiet: bool = False) -> Calibration:
        return read_calibration(self.calibration_path, self.hashes, quiet)


def load_detector(model: ModelSource = None, device: str | None = None, engine: str | None = None) -> Detector:
    """Load a detector.

    Args:
        model: A shipped detector's name, a checkpoint, an exported directory or 'hf-hub:OWNER/NAME'. For a
            third-party detector: an .onnx file, 'python:MODULE:NAME' or a `Scorer`. The default is 'general'.
        device: 'cpu', which is the default, or 'cuda'.
        engine: 'onnx' (float32) or 'int8' on the CPU, or 'torch'. By default a GPU uses torch; a CPU uses int8 for a
            shipped detector and for one that was calibrated in int8, and float32 for any other.
    """
    if isinstance(model, Scorer):
        return Detector(type(model).__name__, model)
    name = DEFAULT_MODEL_NAME if model is None else os.fspath(model)
    if name.startswith(external.PYTHON_PREFIX):
        scorer, file = external.load_python_scorer(name)
        attribute, module_sha256 = name.rpartition(':')[2], compute_sha256(file)
        identity = hashlib.sha256(repr((module_sha256, attribute, *scorer.crop_rule)).encode()).hexdigest()
        calibration_path = file.with_suffix(f'.{attribute}.{CALIBRATION_FILE}')
        return Detector(name, scorer, ModelHashes(module_sha256, identity), calibration_path)
    if (path := _expand_path(name)).suffix == '.onnx' and path.is_file():
        scorer = external.load_onnx_scorer(path)
        digest = hashlib.sha256(
            f'{compute_sha256(path)}{compute_sha256(external.get_crop_config_path(path))}'.encode()
        ).hexdigest()
        calibration_path = path.with_suffix(f'.onnx.{CALIBRATION_FILE}')
        return Detector(escape_path(path.name), scorer, ModelHashes(digest, digest), calibration_path)
    saved_model = open_saved_model(name)
    display_name = name if name.startswith(HUB_PREFIX) else escape_path(path.absolute().name)
    return create_detector(
        saved_model, display_name, device, engine, read_only=name.startswith(HUB_PREFIX) or saved_model.shipped
    )


def create_detector(
    saved_model: SavedModel, name: str, device: str | None, engine: str | None, read_only: bool = False
) -> Detector:
    """Return a detector for an opened model. ``device`` and ``engine`` are as in `load_detector`."""
    scorer, description = _create_scorer(saved_model, device, engine), saved_model.description
    scorer.output_names = tuple(description.output_names)
    scorer.flip_images, scorer.tracking = description.flip_images, description.tracking
    training_hashes = frozenset(description.trained_on) or None
    return Detector(
        name, scorer, saved_model.hashes, saved_model.calibration_path, description.detector, training_hashes, read_only
    )


def open_saved_model(model: str | os.PathLike) -> SavedModel:
    """Return a shipped, local or hub model of mmram, without building its network."""
    if (name := os.fspath(model)).startswith(HUB_PREFIX):
        file_names = [DESCRIPTION_FILE, WEIGHTS_FILE, CALIBRATION_FILE, RUNTIME_GRAPH_FILE, RETINAFACE.name]
        return SavedModel.open(download_snapshot(name, file_names))
    path = _expand_path(name)
    if name in list_shipped_models() and not _is_model_path(path):
        return SavedModel.open(SHIPPED_DIRECTORY / name, shipped=True)
    if not path.exists():
        raise InputError(
            f'There is no {path}. Name a checkpoint, an exported directory, {HUB_PREFIX}OWNER/NAME, or a shipped '
            f'detector: {", ".join(list_shipped_models())}.'
        )
    return SavedModel.open(path)


def is_model_name(name: str) -> bool:
    """Return whether a command-line argument names a model rather than an input."""
    path = _expand_path(name)
    has_prefix = name.startswith((HUB_PREFIX, external.PYTHON_PREFIX))
    return (
        has_prefix or name in list_shipped_models() or path.suffix in ('.pth', '.pt', '.onnx') or _is_model_path(path)
    )


def _expand_path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111  (Path's raises on '~clip.mp4')


def _is_model_path(path: Path) -> bool:
    if path.is_dir():
        return any(
            (path / name).exists() for name in (DESCRIPTION_FILE, WEIGHTS_FILE, RUNTIME_GRAPH_FILE, 'last_checkpoint')
        )
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with path.open('rb') as file:
        return b'data.pkl' in file.read(512)  # the first member of every torch checkpoint


def _prefers_int8(saved_model: SavedModel) -> bool:
    """Return whether the latest thresholds were measured in int8, since they hold only for their engine."""
    if saved_model.shipped:
        return True
    distributions = read_calibration(saved_model.calibration_path, saved_model.hashes, quiet=True).null_distributions
    return bool(distributions) and distributions[-1].method is not None and distributions[-1].method.engine == 'int8'


def _create_scorer(saved_model: SavedModel, device: str | None, engine: str | None) -> Scorer:
    if engine not in (None, *ENGINES):
        raise InputError(f'There is no engine {engine!r}. Choose from {", ".join(ENGINES)}.')
    if saved_model.is_runtime_export:
        if engine not in (None, 'int8') or device not in (None, 'cpu'):
            raise InputError(
                'A model exported with --runtime runs only in int8 on the CPU. Omit --engine and --device.'
            )
        cache_face_detector_weights(saved_model)
        return OnnxScorer(saved_model, int8=True)
    if engine in ('onnx', 'int8'):
        if device not in (None, 'cpu') or not saved_model.architecture.is_builtin:
            raise InputError(
                f'--engine {engine} is for the CPU, and for models without user-defined modules. Leave it out.'
            )
        return OnnxScorer(saved_model, int8=engine == 'int8')
    device = select_inference_device(device)
    # A cached graph of a user-defined module would be stale after a change to its code.
    if engine is None and device == 'cpu' and saved_model.architecture.is_builtin:
        try:
            return OnnxScorer(saved_model, int8=_prefers_int8(saved_model))
        except ConversionError as error:
            if saved_model.shipped:  # its thresholds were measured on its int8 graph
                raise InternalError(format_internal_error(error)) from error
            print(f'note: {error} It runs in torch.', file=sys.stderr)
    from mmram.detectors.torch_engine import TorchScorer

    return TorchScorer(saved_model.build_classifier(), saved_model.crop_rule, device)
