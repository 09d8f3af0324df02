"""Bootstrap 95% confidence intervals, clustered by video: the frames of one video are not independent.

A resample is a weight for each video, the number of times that it was sampled. So the scores are sorted only once,
where scikit-learn would sort them for every resample. An array of *replicates* holds a metric in percent: row 0 is on
the original data, and each further row on a resample. It is NaN where the metric is undefined.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mmram.evaluation.aggregation import NEUTRAL_SCORE, ScoredDataset

RESAMPLE_COUNT = 1000
SEED = 0


def generate_resample_weights(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (videos,) weights: ones, then each stratified resample. Equal ``labels`` give equal resamples."""
    yield np.ones(len(labels))
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    if min(map(len, classes)) < 2:  # one video would give an interval of zero width
        return
    rng = np.random.default_rng(SEED)
    for _ in range(RESAMPLE_COUNT):
        indices = np.concatenate([rng.choice(video_indices, len(video_indices)) for video_indices in classes])
        yield np.bincount(indices, minlength=len(labels)).astype(float)


def bootstrap_auc(scored: ScoredDataset) -> dict[str, np.ndarray]:
    """Return (resamples + 1, 1 + methods) replicates of the video and frame AUC. Column 0 covers all fakes."""
    return {
        'video_auc': _compute_auc_replicates(scored, scored.video_scores, np.arange(len(scored.labels))),
        'frame_auc': _compute_auc_replicates(scored, scored.frame_scores, scored.frame_video_indices),
    }


def bootstrap_video_auc(scored: ScoredDataset) -> np.ndarray:
    """Return (resamples + 1,) replicates of the video AUC over all fakes."""
    return _compute_auc_replicates(scored, scored.video_scores, np.arange(len(scored.labels)))[:, 0]


def _compute_auc_replicates(scored: ScoredDataset, scores: np.ndarray, video_indices: np.ndarray) -> np.ndarray:
    order = np.argsort(scores)
    scores, video_indices = scores[order], video_indices[order]
    is_fake = scored.labels[video_indices] == 1
    real_videos, fake_videos = video_indices[~is_fake], video_indices[is_fake]
    lower_ranks = np.searchsorted(scores[~is_fake], scores[is_fake], side='left')
    upper_ranks = np.searchsorted(scores[~is_fake], scores[is_fake], side='right')
    video_count = len(scored.labels)
    fake_score_counts = np.bincount(fake_videos, minlength=video_count)
    methods = np.searchsorted(['', *scored.method_names], scored.methods)  # 0 where a video has none

    def sum_by_method(values: np.ndarray) -> np.ndarray:
        return np.append(values.sum(), np.bincount(methods, values)[1:])

    win_counts, pair_counts = [], []
    cumulative_real_weights = np.zeros(len(real_videos) + 1)  # [i] is the total weight of the i lowest real scores
    for weights in generate_resample_weights(scored.labels):
        np.cumsum(weights[real_videos], out=cumulative_real_weights[1:])
        wins_per_video = (
            np.bincount(
                fake_videos, cumulative_real_weights[lower_ranks] + cumulative_real_weights[upper_ranks], video_count
            )
            / 2
        )  # a tie counts half
        win_counts.append(sum_by_method(weights * wins_per_video))
        pair_counts.append(sum_by_method(weights * fake_score_counts) * cumulative_real_weights[-1])
    return _to_percent(np.array(win_counts), np.array(pair_counts))


def bootstrap_fpr(scored: ScoredDataset) -> np.ndarray:
    """Return replicates of the percentage of real frames above 0.5, or NaN unless the scores are probabilities."""
    is_real = scored.labels[scored.frame_video_indices] == 0
    if not scored.has_probabilities or not is_real.any():
        return np.array([np.nan])
    video_indices, video_count = scored.frame_video_indices[is_real], len(scored.labels)
    false_positive_counts = np.bincount(video_indices, scored.frame_scores[is_real] > NEUTRAL_SCORE, video_count)
    frame_counts = np.bincount(video_indices, minlength=video_count)
    totals = np.array(
        [
            (weights @ false_positive_counts, weights @ frame_counts)
            for weights in generate_resample_weights(scored.labels)
        ]
    )
    return _to_percent(totals[:, 0], totals[:, 1])


def _to_percent(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return 100 * np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0)


def summarize_replicates(replicates: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return each metric by name, and its percentile interval as ``<name>_interval``. Undefined values are None."""
    metrics: dict[str, Any] = {}
    for name, values in replicates.items():
        resampled = values[1:][~np.isnan(values[1:])]
        metrics[name] = None if np.isnan(values[0]) else float(values[0])
        metrics[f'{name}_interval'] = np.percentile(resampled, [2.5, 97.5]).tolist() if len(resampled) else None
    return metrics


def summarize_auc_replicates(replicates: dict[str, np.ndarray], methods: list[str]) -> dict[str, Any]:
    """Return the metrics of `bootstrap_auc` for all fakes, for each method, and averaged over the methods."""

    def summarize_columns(columns: slice) -> dict[str, Any]:
        return summarize_replicates({name: values[:, columns].mean(axis=1) for name, values in replicates.items()})

    return {
        **summarize_columns(slice(0, 1)),
        'methods': {name: summarize_columns(slice(column, column + 1)) for column, name in enumerate(methods, 1)},
        'method_average': summarize_columns(slice(1, None)) if methods else None,
    }
