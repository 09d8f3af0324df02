"""The scorer interface, through which every command scores: a crop rule, and a function from faces to scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from itertools import batched
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from mmram.detectors.description import TrackingThresholds
from mmram.errors import InputError
from mmram.face_detection.geometry import CONTEXT_MARGIN, CropRule
from mmram.utils.device import get_cpu_count
from mmram.utils.parallel import ForkSafeLock, map_with_prefetch


class BatchScores(NamedTuple):
    scores: np.ndarray  # (B,), from 0 to 1 and higher for fakes
    patch_logits: np.ndarray | None = None  # (B, K, h, w) for K outputs, if the head classifies patches
    logits: np.ndarray | None = None  # (B, K)
    embeddings: np.ndarray | None = None  # (B, D) unit vectors, which are similar for one person's faces

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, np.ndarray]) -> Self:
        """Convert the named outputs of a `Classifier`, or of its ONNX graph."""
        return cls(outputs['scores'], outputs.get('patch_logits'), outputs.get('logits'), outputs.get('embedding'))


class FacePrediction(NamedTuple):
    """The scorer's outputs for one face."""

    score: float
    logits: tuple[float, ...]
    embedding: np.ndarray | None


class Scorer(ABC):
    """Scores (B, size, size, 3) uint8 RGB faces, cropped by ``crop_rule``. Implementations are thread-safe."""

    crop_rule: CropRule
    batch_size = 32
    output_names: tuple[str, ...] = ('altered',)
    flip_images = False  # a still image's logits are averaged with those of its mirror image
    tracking = TrackingThresholds()
    engine: Literal['int8', 'float32'] = 'float32'  # their scores differ enough to need thresholds of their own

    @abstractmethod
    def __call__(self, faces: np.ndarray) -> BatchScores: ...

    def compute_heatmaps(self, faces: np.ndarray, output_index: int = 0) -> np.ndarray | None:
        """Return (B, size, size) heatmaps from 0 to 1, high where a face appears fake, or None if unsupported."""
        if (patch_logits := self(faces).patch_logits) is None:
            return None
        size = (self.crop_rule.size,) * 2
        logits = np.stack(
            [cv2.resize(maps[output_index], size, interpolation=cv2.INTER_CUBIC) for maps in patch_logits]
        )
        return 0.5 + 0.5 * np.tanh(logits / 2)

    def score_stream[T](
        self, faces: Iterable[tuple[T, np.ndarray]], pool: Executor
    ) -> Iterator[tuple[T, FacePrediction]]:
        """Score labelled crops on the threads of ``pool``, and yield each label with its prediction, in order."""

        def score_batch(batch: Sequence[tuple[T, np.ndarray]]) -> list[tuple[T, FacePrediction]]:
            predictions = _to_predictions(self(np.stack([face for _, face in batch])), len(batch))
            return [(label, prediction) for (label, _), prediction in zip(batch, predictions, strict=True)]

        for scored_batch in map_with_prefetch(
            pool, score_batch, batched(faces, self.batch_size, strict=False), 2 * get_cpu_count()
        ):
            yield from scored_batch


class FunctionScorer(Scorer):
    """Wraps a function from a batch of faces to their scores. Calls to it are serialised by a lock."""

    def __init__(self, function: Callable[[np.ndarray], ArrayLike], crop: CropRule) -> None:
        if crop.size < 1 or not -0.5 < crop.margin <= CONTEXT_MARGIN:
            raise InputError(f'{crop} needs a positive size, and a margin above -0.5 and up to {CONTEXT_MARGIN}.')
        self.crop_rule, self._function, self._lock = crop, function, ForkSafeLock()

    def __call__(self, faces: np.ndarray) -> BatchScores:
        with self._lock:
            return BatchScores(np.asarray(self._function(faces), float))


def _validate_embedding(embedding: np.ndarray) -> np.ndarray | None:
    """Return None for the zero vector of an embedding that was never fitted, which would match no face."""
    return embedding if np.linalg.norm(embedding) > 0 else None


def _to_predictions(outputs: BatchScores, face_count: int) -> list[FacePrediction]:
    scores = outputs.scores
    if scores.size != face_count:
        raise InputError(
            f'The scorer returned the shape {scores.shape} for {face_count} faces. Return one score for each face.'
        )
    if not ((scores >= 0) & (scores <= 1)).all():
        raise InputError(f'The scorer returned {scores.min()} to {scores.max()}. Scores must be numbers from 0 to 1.')
    clipped_scores = scores.reshape(-1, 1).astype(float).clip(1e-7, 1 - 1e-7)
    # Stored calibrations of a single output were measured on the logit of the clipped score.
    logits = (
        np.log(clipped_scores / (1 - clipped_scores))
        if outputs.logits is None or outputs.logits.shape[1] == 1
        else outputs.logits
    )
    embeddings = (
        [None] * face_count if outputs.embeddings is None else [_validate_embedding(row) for row in outputs.embeddings]
    )
    return list(map(FacePrediction, scores.ravel().tolist(), map(tuple, logits.tolist()), embeddings, strict=True))
