"""A wrapper that runs albumentations with a sample's random number generator."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import mmram.registry  # noqa: F401  (keeps albumentations offline)
from mmram.errors import InputError

import albumentations as A  # isort: skip


class Augmenter:
    """Applies albumentations transforms, given as configs, to several images with the same random parameters."""

    def __init__(self, configs: Sequence[Mapping[str, Any]]) -> None:
        self._compose = A.Compose(
            [_build_transform(config) for config in configs],
            additional_targets={'disturbed': 'image', 'target': 'image'},
            is_check_shapes=False,
        )

    def __call__(self, rng: np.random.Generator, **images: np.ndarray) -> dict[str, np.ndarray]:
        # With its default RNG, albumentations ignores the seed and samples the same parameters in every worker.
        self._compose.set_random_state(rng, random.Random(int(rng.integers(1 << 62))))
        return self._compose(**images)


def _build_transform(config: Mapping[str, Any]) -> Any:
    arguments = dict(config)
    if not hasattr(A, name := arguments.pop('type')):
        raise InputError(f'albumentations has no transform named {name!r}.')
    if 'transforms' in arguments:
        arguments['transforms'] = [_build_transform(inner) for inner in arguments['transforms']]
    return getattr(A, name)(**arguments)
