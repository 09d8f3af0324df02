"""The files of an mmram model: a checkpoint, an exported directory, or a shipped detector."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mmram.detectors.calibration_file import ModelHashes
from mmram.detectors.description import Architecture, ModelDescription
from mmram.errors import InputError
from mmram.face_detection.geometry import CropRule
from mmram.utils.cache import get_cache_directory
from mmram.utils.fileio import compute_sha256, read_text, write_text

if TYPE_CHECKING:
    from mmram.models.classifier import Classifier

DESCRIPTION_FILE, WEIGHTS_FILE, CALIBRATION_FILE = 'mmram.json', 'model.safetensors', 'calibration.json'
RUNTIME_GRAPH_FILE = 'model.int8.onnx'  # replaces WEIGHTS_FILE in a runtime export
TEMPLATE_PATTERN = 'template-*.onnx'
SHIPPED_DIRECTORY = Path(__file__).with_name('shipped')
DEFAULT_MODEL_NAME = 'general'


def list_shipped_models() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED_DIRECTORY.glob(f'*/{DESCRIPTION_FILE}'))


@dataclass(frozen=True)
class SavedModel:
    description: ModelDescription
    architecture: Architecture
    weights_path: Path
    sha256: str
    calibration_path: Path
    shipped: bool  # it holds only what training changed, and takes its frozen weights from the hub

    @classmethod
    def open(cls, path: Path, shipped: bool = False) -> Self:
        if path.is_dir():
            weights_name = RUNTIME_GRAPH_FILE if (path / RUNTIME_GRAPH_FILE).exists() else WEIGHTS_FILE
            if missing_files := [name for name in (DESCRIPTION_FILE, weights_name) if not (path / name).is_file()]:
                raise InputError(
                    f'{path} has no {missing_files[0]}. Name a directory from `mmram export`, or a .pth checkpoint.'
                )
            weights_path, calibration_path = path / weights_name, path / CALIBRATION_FILE
            digest, description = (
                compute_sha256(weights_path),
                ModelDescription.parse(read_text(path / DESCRIPTION_FILE), path / DESCRIPTION_FILE),
            )
        else:
            weights_path, calibration_path = path, path.with_suffix(f'.{CALIBRATION_FILE}')
            description = _read_checkpoint_description(path, digest := compute_sha256(path))
        return cls(description, description.parse_architecture(path), weights_path, digest, calibration_path, shipped)

    @property
    def is_runtime_export(self) -> bool:
        """Whether the weights exist only as an int8 graph, which torch can neither run nor train."""
        return self.weights_path.name == RUNTIME_GRAPH_FILE

    @property
    def crop_rule(self) -> CropRule:
        return CropRule(self.architecture.img_size, self.description.margin, self.description.antialias)

    @property
    def hashes(self) -> ModelHashes:
        predates_identity = self.description.get_inference_settings().keys() == {'margin'}
        return ModelHashes(self.sha256, self.description.compute_identity(self.sha256), predates_identity)

    @property
    def graph_template(self) -> Path:
        """The path of a shipped detector's graph template. Its name changes with the weights and the architecture."""
        digest = hashlib.sha256(json.dumps([self.sha256, self.description.model], sort_keys=True).encode()).hexdigest()
        return self.weights_path.with_name(TEMPLATE_PATTERN.replace('*', digest[:16]))

    def build_classifier(self, merge_lora: bool = True) -> Classifier:
        """Return the torch model on the CPU. With ``merge_lora``, the adapters are folded into their layers."""
        if self.is_runtime_export:
            raise InputError(
                f'{self.weights_path.parent} was exported with --runtime, so it has no weights for torch. '
                'Use the model that it was exported from.'
            )
        from mmram.detectors.builder import build_classifier
        from mmram.models.backbones.peft import merge_lora_adapters
        from mmram.models.checkpoint import read_checkpoint, read_safetensors
        from mmram.models.heads.head_output import get_output_names

        if self.calibration_path.name == CALIBRATION_FILE:
            state_dict = read_safetensors(self.weights_path)
        else:
            state_dict = read_checkpoint(self.weights_path)['state_dict']
            state_dict = {
                name: state_dict[name] for name in state_dict if not str(name).startswith(('neck.', 'recovery_head.'))
            }
        model = build_classifier(self.architecture, state_dict, self.weights_path, self.shipped)
        if (output_names := list(get_output_names(model.head))) != self.description.output_names:
            raise InputError(
                f'The head of {self.weights_path} has the outputs {output_names}, but its description has '
                f'output_names={self.description.output_names}. Copy or export the model again.'
            )
        if merge_lora:
            merge_lora_adapters(model)
        return model


def _read_checkpoint_description(path: Path, digest: str) -> ModelDescription:
    """Return a checkpoint's description. It is cached by ``digest``, since opening a checkpoint imports torch."""
    cache_path = get_cache_directory() / 'descriptions' / f'{digest}.json'
    with suppress(OSError, InputError):
        return ModelDescription.parse(read_text(cache_path), cache_path)
    from mmram.models.checkpoint import read_checkpoint

    if (description := ModelDescription.from_checkpoint(read_checkpoint(path), path)) is None:
        raise InputError(f'{path} does not describe its model. Train with mmram.ModelCardHook, as our configs do.')
    with suppress(OSError):
        write_text(cache_path, description.model_dump_json())
    return description
