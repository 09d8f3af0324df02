"""Sampling a stored fake face together with a real face of comparable origin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mmram.benchmarks.listing import CLASSES, FAKE, REAL
from mmram.datasets.face_pool import FacePool, normalize_weights
from mmram.errors import InputError
from mmram.face_detection.geometry import Face, get_box_area, limit_face_size
from mmram.store import Selection, StoreConfig, open_stores

_EQUALIZED_SIZE_RANGE = (70, 260)  # of a face's box, in pixels


class _Group(NamedTuple):
    real: FacePool
    real_probabilities: np.ndarray  # of each face
    fake: FacePool


class PairPool:
    """Groups of real and fake faces. A pair comes from one group, so that its origin does not leak the label.

    Args:
        groups: Each has the store configs ``real`` and ``fake``, and a sampling ``weight`` (default: 1).
        selection: The usable faces of either label.
    """

    def __init__(self, groups: Sequence[Mapping[str, Any]], selection: Selection) -> None:
        self._selection, self._groups = selection, []
        for group in groups:
            real = open_labeled_pool(group['real'], replace(selection, label=REAL))
            probabilities = real.get_face_probabilities(normalize_weights(group['real'], real.face_counts))
            fake = open_labeled_pool(group['fake'], replace(selection, label=FAKE))
            self._groups.append(_Group(real, probabilities, fake))
        weights = np.array([group.get('weight', 1) for group in groups])
        self._group_probabilities = weights / weights.sum()

    def sample_pair(self, rng: np.random.Generator) -> tuple[Face, Face]:
        """Return a real face and a fake face."""
        real, probabilities, fake = self._groups[rng.choice(len(self._groups), p=self._group_probabilities)]
        return real[rng.choice(len(real), p=probabilities)], sample_fake_face(fake, rng)

    def get_content_hashes(self) -> set[str]:
        stores = (store for group in self._groups for store in (*group.real.stores, *group.fake.stores))
        return set().union(*(store.get_content_hashes(self._selection) for store in stores))


def open_labeled_pool(configs: StoreConfig | Sequence[StoreConfig], selection: Selection) -> FacePool:
    """Return the selected faces. Raise `InputError` if a store has none, since it would be skipped silently."""
    pool = FacePool(open_stores(configs), selection)
    if not all(pool.face_counts):
        label, split = CLASSES[selection.label or REAL], (selection.splits or ['train'])[-1]
        path = pool.stores[pool.face_counts.index(0)].path
        raise InputError(f'{path} has no usable {label} face. Prepare it with --label {label} --split {split}.')
    return pool


def sample_fake_face(pool: FacePool, rng: np.random.Generator) -> Face:
    """Return a face from a store that is sampled by the square root of its size.

    A detector misses generator families that it rarely sees, so small stores are oversampled.
    """
    weights = np.array(pool.face_counts)[pool.store_indices] ** -0.5
    return pool[rng.choice(len(pool), p=weights / weights.sum())]


def equalize_face_sizes(faces: Sequence[Face], rng: np.random.Generator) -> list[Face]:
    """Return the faces downscaled to one random box size, so that resolution does not leak the label."""
    box_sizes = [get_box_area(face.box) ** 0.5 for face in faces]
    target_size = min(rng.uniform(*_EQUALIZED_SIZE_RANGE), *box_sizes)
    return [
        limit_face_size(face, max(face.image.shape[:2]) * target_size / box_size)
        for face, box_size in zip(faces, box_sizes, strict=True)
    ]
