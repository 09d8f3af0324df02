"""Creates a checkpoint's `ModelDescription` from a config, and checks a config against one."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from mmram.detectors.description import InferenceSettings, ModelDescription
from mmram.detectors.schema import format_validation_error
from mmram.errors import InputError
from mmram.face_detection.geometry import CROP_MARGIN
from mmram.models.heads.head_output import get_output_names
from mmram.models.rae import RAE

# These keys select the initial weights, which a trained model no longer needs.
_INITIALIZATION_KEYS = (
    'pretrained',
    'pretrained_cfg',
    'pretrained_cfg_overlay',
    'checkpoint_path',
    'cache_dir',
    'init_cfg',
)


def serialize_architecture(config: Mapping[str, Any], model: RAE) -> dict[str, Any]:
    """Return the arguments of an `Architecture` as JSON values."""
    preprocessor = model.data_preprocessor
    description = {
        'backbone': {key: value for key, value in config['backbone'].items() if key not in _INITIALIZATION_KEYS},
        'head': {key: value for key, value in config['head'].items() if key not in _INITIALIZATION_KEYS},
        'img_size': model.img_size,
        'data_preprocessor': {'mean': preprocessor.mean.flatten().tolist(), 'std': preprocessor.std.flatten().tolist()},
    }
    return json.loads(json.dumps(description, default=lambda value: getattr(value, '__name__', str(value))))


def read_inference_settings(config: Any) -> dict[str, Any]:
    """Return the validated `InferenceSettings` of a config, as arguments of a `ModelDescription`.

    ``margin`` and ``antialias`` come from ``test_dataloader.dataset``, the others from ``inference_cfg``.
    """
    dataset = (config.get('test_dataloader') or {}).get('dataset', {})
    crop_rule = {'margin': dataset.get('margin', CROP_MARGIN), 'antialias': dataset.get('antialias', False)}
    inference_config = dict(config.get('inference_cfg') or {})
    if misplaced_keys := sorted(crop_rule.keys() & inference_config.keys()):
        raise InputError(f'inference_cfg.{misplaced_keys[0]} is not read. Set it in test_dataloader.dataset.')
    try:
        return dict(InferenceSettings.model_validate_json(json.dumps(inference_config | crop_rule)))
    except ValidationError as error:
        raise InputError(
            f'inference_cfg or test_dataloader.dataset is invalid: {format_validation_error(error)}.'
        ) from None


def inherit_inference_settings(config: Any, description: ModelDescription) -> None:
    """Copy a saved model's crop rule into ``config``, and its other inference settings where ``config`` has none."""
    config.test_dataloader.dataset.update(margin=description.margin, antialias=description.antialias)
    config.inference_cfg = description.model_dump(include={'flip_images', 'tracking'}) | dict(
        config.get('inference_cfg') or {}
    )


def create_description(config: Any, model: Any, face_detector: Any, training_hashes: Iterable[str]) -> ModelDescription:
    """Return the description of the unwrapped ``model``, which was built from ``config.model``."""
    is_rae = isinstance(model, RAE)
    return ModelDescription(
        version=ModelDescription.LATEST_VERSION,
        model=serialize_architecture(config.model, model) if is_rae else None,
        output_names=list(get_output_names(model.head if is_rae else None)),
        detector=face_detector,
        trained_on=sorted(training_hashes),
        **read_inference_settings(config),
    )


def check_architecture_matches(trained: dict[str, Any], configured: dict[str, Any]) -> None:
    """Raise InputError if the architectures differ. Matching shapes do not rule out another normalization."""
    expected, actual = _flatten_config(trained), _flatten_config(configured)
    for key in sorted(expected.keys() | actual.keys()):
        if expected.get(key) != actual.get(key) and 'drop' not in key:
            raise InputError(
                f'The checkpoint was trained with {key}={expected.get(key)}, and this config has {actual.get(key)}. '
                'Use the config that training saved in its work directory, or name the checkpoint alone.'
            )


def _flatten_config(config: Any, path: str = 'model') -> dict[str, Any]:
    """Return the leaves of a nested config by dotted key."""
    if not isinstance(config, dict):
        return {path: config}
    return {key: value for name in config for key, value in _flatten_config(config[name], f'{path}.{name}').items()}
