"""Test-time augmentation: a still image's face is scored on its crop and on the crop's horizontal flip."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor

import numpy as np

from mmram.detectors.scorer import FacePrediction, Scorer
from mmram.inference.postprocessing.observations import to_probability


def score_crops[T](
    scorer: Scorer, pool: Executor, crops: Iterable[tuple[T, np.ndarray, bool]]
) -> Iterator[tuple[T, FacePrediction]]:
    """Yield a label and a prediction for each ``(label, crop, is_still_image)``, in order.

    If ``scorer.flip_images`` is set, a still image's logits are the mean over both orientations. Its identity
    embedding is that of the unflipped crop.
    """

    def generate_views() -> Iterator[tuple[tuple[T, bool], np.ndarray]]:
        for label, crop, is_still_image in crops:
            is_flipped = is_still_image and scorer.flip_images
            yield (label, is_flipped), crop
            if is_flipped:
                yield (label, False), crop[:, ::-1]

    predictions = scorer.score_stream(generate_views(), pool)
    for (label, has_flipped_view), prediction in predictions:
        if has_flipped_view:
            _, flipped = next(predictions)
            logits = tuple(np.mean([prediction.logits, flipped.logits], axis=0).tolist())
            yield label, prediction._replace(score=to_probability(max(logits)), logits=logits)
        else:
            yield label, prediction
