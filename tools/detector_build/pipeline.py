"""Building a shipped detector's files: train the backbone, fit the probes, pack and calibrate."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from detector_build.linear_probes import ProbeFitter
from mmram.apis.config import load_config
from mmram.apis.exporting import write_model_directory
from mmram.apis.training import train
from mmram.datasets import DisturbedFaces
from mmram.detectors.loading import create_detector, open_saved_model
from mmram.detectors.onnx_export import delete_stale_templates, write_graph_template
from mmram.detectors.saved_model import SavedModel
from mmram.engine.model_description import read_inference_settings
from mmram.errors import InputError
from mmram.face_detection.face_detector import FaceDetector
from mmram.inference.calibration import calibrate_detector
from mmram.inference.calibration_update import ThresholdSummary
from mmram.models.backbones.peft import merge_lora_adapters
from mmram.models.classifier import infer_feature_channels
from mmram.models.heads.head_output import get_output_names
from mmram.registry import MODELS
from mmram.store import StoreConfig
from mmram.utils.fileio import atomic_write, create_staging_directory
from mmram.utils.pinned_tensors import PINNED_WEIGHTS

FPR, CONFIDENCE = 0.05, 0.95


def build_detector(
    cfg: Config,
    dataset_arguments: Mapping[str, Any],
    calibration_sources: Sequence[tuple[StoreConfig, FaceDetector]],
    output_directory: Path,
    first_stage: str | Path | None = None,
) -> dict[str, ThresholdSummary]:
    """Write the detector's files, and return its thresholds. Training resumes in ``cfg.work_dir``.

    Args:
        dataset_arguments: The ``stores``, ``generated`` and ``pairs`` of `DisturbedFaces`.
        first_stage: A saved model whose adapters and patch head are kept. By default, ``cfg.first_stage`` is trained.
    """
    if first_stage is None:
        training_cfg = load_config(cfg.first_stage, {'work_dir': cfg.work_dir, 'resume': True})
        _check_packable(training_cfg.model.backbone)
        first_stage = train(training_cfg, dataset_arguments['stores'])
    saved_model = open_saved_model(first_stage)
    _check_packable(saved_model.architecture.get_arguments('backbone'))
    with create_staging_directory(Path(cfg.work_dir)) as staging_directory:
        pack_detector(cfg, saved_model, dataset_arguments, packed := staging_directory / 'packed')
        write_graph_template(SavedModel.open(packed, shipped=True))
        # The thresholds are calibrated on the packed weights, through the engine that a CPU uses.
        detector = create_detector(SavedModel.open(packed, shipped=True), output_directory.name, 'cpu', None)
        thresholds = calibrate_detector(detector, calibration_sources, FPR, CONFIDENCE)
        for file in packed.iterdir():
            with atomic_write(output_directory / file.name) as temporary_path:
                shutil.copyfile(file, temporary_path)
    delete_stale_templates(SavedModel.open(output_directory, shipped=True))
    return thresholds


def pack_detector(cfg: Config, saved_model: SavedModel, dataset_arguments: Mapping[str, Any], directory: Path) -> None:
    """Write the adapters and the patch head of ``saved_model`` with fitted probes. Other weights are pinned."""
    model, size = saved_model.build_classifier(merge_lora=False), saved_model.crop_rule.size
    adapters = {name: tensor for name, tensor in model.state_dict().items() if 'lora_' in name}
    merge_lora_adapters(model)
    head = MODELS.build(cfg.model.head, default_args={'in_channels': infer_feature_channels(model.backbone, size)[0]})
    head.altered.load_state_dict(getattr(model.head, 'altered', model.head).state_dict())

    def build_dataset(changes: Mapping[str, Any]) -> DisturbedFaces:
        return DisturbedFaces(size=size, changes=changes, **cfg.probes.dataset, **dataset_arguments)

    fitter = ProbeFitter(model, head, build_dataset)
    fitter.fit_probe(head.generated, cfg.probes.generated)
    fitter.fit_probe(head.whole_face, cfg.probes.whole_face)
    fitter.correct_for_retouching(cfg.probes.retouch_correction)
    fitter.fit_identity_embedding(cfg.probes.identity_embedding)

    description = saved_model.description
    changes = {
        'trained_on': sorted({*description.trained_on, *build_dataset({}).get_content_hashes()}),
        'output_names': list(get_output_names(head)),
        **read_inference_settings(cfg),
    }
    architecture = dict(description.model or {}) | {'head': dict(cfg.model.head)}
    state_dict = adapters | head.state_dict(prefix='head.')
    write_model_directory(directory, description.model_copy(update=changes), architecture, state_dict)


def _check_packable(backbone: Mapping[str, Any]) -> None:
    """Raise `InputError` unless training leaves the backbone's pinned weights unchanged."""
    is_pinned = backbone.get('model_name') in PINNED_WEIGHTS and backbone.get('pretrained', True) is True
    if not is_pinned or backbone.get('tune') not in ('lora', 'none'):
        raise InputError(
            f"model.backbone of a shipped detector needs pretrained=True, tune='lora' or 'none', and a model_name "
            f'with pinned weights: {", ".join(PINNED_WEIGHTS)}.'
        )
