"""Converts the scores of a face store to rows, including a row for each clip without a face."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mmram.evaluation.scores import ScoreRow
from mmram.store import FaceKey, FaceStore
from mmram.utils.fileio import escape_path


def get_dataset_names(stores: Sequence[FaceStore]) -> list[str]:
    """Return each store's dataset name, followed by its path if several stores share that name."""
    names = [store.header.dataset for store in stores]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f'{name} ({escape_path(store.path)})'
        for name, store in zip(names, stores, strict=True)
    ]


def build_score_rows(stores: Sequence[FaceStore], scores: Sequence[Mapping[FaceKey, float]]) -> Iterator[ScoreRow]:
    """Yield a row for each face and each unscored clip. ``scores[i]`` holds the face scores of ``stores[i]``."""
    for name, store, scores_by_key in zip(get_dataset_names(stores), stores, scores, strict=True):
        keys = np.asfortranarray(store.get_face_keys())  # its first column is searched for every clip
        for clip in store.iter_clips():
            row = ScoreRow(
                name, clip.name, None, None, clip.label, None, store.header.protocol, clip.method, clip.outcome
            )
            if clip.outcome != 'ok':
                yield row
            start, end = keys[:, 0].searchsorted([clip.clip, clip.clip + 1])
            for key in map(FaceKey._make, keys[start:end].tolist()):
                yield row._replace(frame=key.frame, face=key.rank, score=scores_by_key[key])
