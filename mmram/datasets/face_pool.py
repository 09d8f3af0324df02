"""Indexed access to the faces of several stores."""

from collections.abc import Sequence

import numpy as np

from mmram.errors import InputError
from mmram.face_detection.geometry import Face
from mmram.store import FaceStore, Selection, StoreConfig, normalize_store_configs


class FacePool:
    """The selected faces of ``stores`` as one sequence, in the order of the stores."""

    def __init__(self, stores: Sequence[FaceStore], selection: Selection) -> None:
        self.stores = stores
        keys = [store.get_face_keys(selection) for store in stores]
        self.face_counts = [len(store_keys) for store_keys in keys]
        # Plain arrays, which forked workers share without copying.
        self.keys = np.concatenate(keys)
        self.store_indices = np.repeat(np.arange(len(stores)), self.face_counts)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Face:
        return self.stores[self.store_indices.item(index)].read_face(*self.keys[index].tolist())

    def read_landmarks(self, index: int) -> np.ndarray:
        return self.stores[self.store_indices.item(index)].read_landmarks(*self.keys[index].tolist())

    def get_face_probabilities(self, store_weights: np.ndarray) -> np.ndarray:
        """Return each face's sampling probability: its store's weight, divided evenly among that store's faces."""
        return (store_weights / np.maximum(self.face_counts, 1))[self.store_indices]

    def describe_face(self, index: int) -> str:
        store, (clip, frame, _) = self.stores[self.store_indices.item(index)], self.keys[index].tolist()
        return f'frame {frame} of {store.get_clip_name(clip)} in {store.path}'


def normalize_weights(configs: StoreConfig | Sequence[StoreConfig], face_counts: Sequence[int]) -> np.ndarray:
    """Return each store's sampling probability: by the configs' ``weight``, or else by ``face_counts``."""
    weights = [config.get('weight') for config in normalize_store_configs(configs)]
    if all(weight is None for weight in weights):
        return np.array(face_counts) / sum(face_counts)
    if not all(isinstance(weight, int | float) and 0 < weight < np.inf for weight in weights):
        raise InputError(f"The stores' weights are {weights}. Give every store a positive weight, or none of them.")
    usable_weights = np.array(weights) * np.sign(face_counts)  # a store of only deepfakes has no source face
    return usable_weights / usable_weights.sum()
