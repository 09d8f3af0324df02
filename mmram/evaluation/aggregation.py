"""Aggregates face scores into frame and video scores."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from mmram.errors import InputError
from mmram.evaluation.scores import UNNAMED, ScoreRow

# The decision boundary of a probability. FP counts the real frames above it, and unscored videos are imputed with it.
NEUTRAL_SCORE = 0.5

_VideoRows = tuple[ScoreRow, list[tuple[int, float]]]  # its first row, and its (frame, score) pairs


def compute_frame_scores(faces: Iterable[tuple[int, float]]) -> dict[int, float]:
    """Return each frame's maximum score from (frame, score) pairs, in frame order: one fake face makes a fake frame."""
    return {frame: float(score) for frame, score in sorted(faces)}


def compute_video_score(faces: Iterable[tuple[int, float]]) -> float:
    """Return the mean frame score, from at least one (frame, score) pair."""
    return fmean(compute_frame_scores(faces).values())


@dataclass(frozen=True)
class ScoredDataset:
    """A dataset's scores. Videos are sorted by name, so the row order does not affect any bootstrap interval."""

    protocol: str
    names: list[str]
    labels: np.ndarray
    methods: np.ndarray  # empty strings for the reals, and for all if no fake names its method
    statuses: np.ndarray
    video_scores: np.ndarray
    frame_scores: np.ndarray  # empty if the detector scored whole videos
    frame_video_indices: np.ndarray  # the index of each frame's video
    has_probabilities: bool  # whether every score is between 0 and 1
    fill_value: float  # the value in `video_scores` of an unscored video

    @property
    def method_names(self) -> list[str]:
        return sorted(set(self.methods.tolist()) - {''})


def group_scores_by_dataset(rows: Iterable[ScoreRow]) -> dict[str, ScoredDataset]:
    """Return the rows grouped by dataset, in order of first appearance."""
    datasets: dict[str, dict[str, _VideoRows]] = defaultdict(dict)
    protocols: dict[str, str] = {}
    for row in rows:
        first_row, faces = datasets[row.dataset].setdefault(row.video, (row, []))
        if protocols.setdefault(row.dataset, row.protocol) != row.protocol:
            raise InputError(f'{row.dataset!r} comes under two protocols. Evaluate each by itself.')
        if row.label != first_row.label:
            raise InputError(f'{row.dataset!r} has {row.video!r} as both real and fake. Give each video its own name.')
        if row.score is not None:
            if not math.isfinite(row.score):
                raise InputError(f'{row.video!r} has the score {row.score}. Check whether training diverged.')
            faces.append((row.frame or 0, row.score))
    return {name: _build_scored_dataset([videos[key] for key in sorted(videos)]) for name, videos in datasets.items()}


def _build_scored_dataset(videos: list[_VideoRows]) -> ScoredDataset:
    first_rows = [first_row for first_row, _ in videos]
    scores = [compute_video_score(faces) if faces else None for _, faces in videos]
    has_probabilities = all(0 <= score <= 1 for _, faces in videos for _, score in faces)
    # On another scale, such as logits, 0.5 may be a confident verdict. The median is neutral on any scale.
    fill_value = NEUTRAL_SCORE if has_probabilities else median(score for score in scores if score is not None)
    has_frames = all(first_row.frame is not None for first_row, faces in videos if faces)
    frames = [compute_frame_scores(faces) if has_frames else {} for _, faces in videos]
    default_method = UNNAMED if any(first_row.method for first_row in first_rows if first_row.label) else ''
    return ScoredDataset(
        protocol=first_rows[0].protocol,
        names=[first_row.video for first_row in first_rows],
        labels=np.array([first_row.label for first_row in first_rows]),
        methods=np.array([(first_row.method or default_method) if first_row.label else '' for first_row in first_rows]),
        statuses=np.array([_get_video_status(*video) for video in videos]),
        video_scores=np.array([fill_value if score is None else score for score in scores]),
        frame_scores=np.array([score for video in frames for score in video.values()]),
        frame_video_indices=np.repeat(np.arange(len(videos)), [len(video) for video in frames]),
        has_probabilities=has_probabilities,
        fill_value=fill_value,
    )


def _get_video_status(first_row: ScoreRow, faces: list[tuple[int, float]]) -> str:
    if faces:
        return 'ok'
    return 'unreadable' if first_row.status == 'unreadable' else 'no_face'
