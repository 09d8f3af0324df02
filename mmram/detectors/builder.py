"""Building the torch model of a description, from allowed module types and with a bounded size."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import DefaultScope
from torch import Tensor, nn

from mmram.detectors.description import ALLOWED_MODULE_TYPES, Architecture
from mmram.errors import InputError, get_first_line
from mmram.models.backbones import timm_encoder
from mmram.models.backbones.timm_weights import SkipRandomInit
from mmram.models.checkpoint import load_state_dict_strict
from mmram.models.classifier import Classifier, build_encoder, infer_feature_channels
from mmram.models.data_preprocessor import FaceDataPreprocessor
from mmram.models.heads import cls_heads, experts  # noqa: F401  (registers them)
from mmram.registry import MODELS

# What libraries and user-defined modules raise for invalid arguments from a description.
_ARGUMENT_ERRORS = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def build_classifier(
    architecture: Architecture, state_dict: dict[str, Tensor], path: Path, shipped: bool = False
) -> Classifier:
    """Return the model in eval mode, with the weights of ``state_dict``, which was read from ``path``.

    If ``shipped``, ``state_dict`` holds only the trained weights, and the frozen ones come from the pinned file.
    """
    backbone_config, head_config = architecture.get_arguments('backbone'), architecture.get_arguments('head')
    backbone_class, head_class = (
        _find_module_class(backbone_config['type'], 'backbone'),
        _find_module_class(head_config.pop('type'), 'head'),
    )
    if backbone_class is timm_encoder.TimmEncoder:
        backbone_config['pretrained'] = shipped
    try:
        with (
            DefaultScope.overwrite_default_scope('mmpretrain'),
            _limit_model_size(None if shipped else state_dict, path),
        ):
            with SkipRandomInit() if backbone_class is timm_encoder.TimmEncoder else nullcontext():
                encoder = build_encoder(backbone_class, backbone_config, architecture.img_size)
            if shipped:
                encoder.init_weights()
                state_dict = encoder.state_dict(prefix='backbone.') | state_dict
            # No forward pass runs before the weights are known to match.
            load_state_dict_strict(
                nn.ModuleDict({'backbone': encoder}), _filter_by_prefix(state_dict, 'backbone.'), path
            )
            preprocessor = FaceDataPreprocessor(**architecture.get_arguments('data_preprocessor'))
            model = Classifier(
                encoder,
                head_class(in_channels=infer_feature_channels(encoder, architecture.img_size)[0], **head_config),
                preprocessor,
            )
        load_state_dict_strict(
            model, (preprocessor.state_dict(prefix='data_preprocessor.') if shipped else {}) | state_dict, path
        )
        model.eval().requires_grad_(False)
        if shipped:  # it was validated when it was packed
            return model
        outputs = model(torch.zeros(1, architecture.img_size, architecture.img_size, 3, dtype=torch.uint8))
    except InputError:
        raise
    except _ARGUMENT_ERRORS as error:
        if shipped:  # an internal error, not a user's
            raise
        raise InputError(f'The model described for {path} cannot be built ({get_first_line(error):.200}).') from error
    if not all(tensor.sum().isfinite() for tensor in (*outputs.values(), *state_dict.values())):
        raise InputError(f'{path} holds NaN or infinite weights: its training diverged.')
    return model


def _filter_by_prefix(state_dict: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in state_dict.items() if name.startswith(prefix)}


def _find_module_class(name: str, role: str) -> type:
    """Return a registered class. It reads ``module_dict``, since ``Registry.get`` would import any dotted name."""
    scope, _, short_name = name.rpartition('.')
    for registry in _iterate_registries(scope):
        module_class = registry.module_dict.get(short_name)
        is_user_defined = module_class is not None and module_class.__module__.partition('.')[0] != registry.scope
        if module_class is not None and (
            is_user_defined or f'{registry.scope}.{short_name}' in ALLOWED_MODULE_TYPES[role]
        ):
            return module_class
    raise InputError(
        f"The model's description names {name!r}, which is no registered {role} that may be built from a file. "
        'If it is your own, name its module with --import, or import it first.'
    )


def _iterate_registries(scope: str) -> Iterator[Any]:
    if scope in ('', 'mmram'):
        yield MODELS
    if scope in ('', 'mmpretrain'):
        import mmpretrain.models  # noqa: F401  (registers them)
        from mmpretrain.registry import MODELS as MMPRETRAIN_MODELS

        yield MMPRETRAIN_MODELS


@contextmanager
def _limit_model_size(state_dict: dict[str, Tensor] | None, path: Path) -> Iterator[None]:
    """Raise as soon as the model under construction has far more parameters than ``state_dict``."""
    if state_dict is None:
        yield
        return
    # In tensors and in elements. The slack is for networks that create a layer twice, or create and discard one.
    remaining_budget, thread_id = (
        [4 * len(state_dict) + 64, 4 * sum(tensor.numel() for tensor in state_dict.values()) + (1 << 22)],
        threading.get_ident(),
    )

    def count_parameter(module: nn.Module, name: str, parameter: Tensor) -> None:
        if threading.get_ident() == thread_id:
            remaining_budget[:] = remaining_budget[0] - 1, remaining_budget[1] - parameter.numel()
            if min(remaining_budget) < 0:
                raise InputError(f'{path} does not match its description, which specifies a far larger model.')

    with nn.modules.module.register_module_parameter_registration_hook(count_parameter):
        yield
