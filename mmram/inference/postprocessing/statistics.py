"""The test statistic of a track, with its correction for multiple comparisons.

An input has many candidates for a false positive: each model output, each person and, in a video, each temporal window
of each person. A candidate's statistic is its logit minus a penalty, which grows with the number of candidates and as
the candidate has fewer frames. The input's statistic is the maximum, so a threshold on it is a rate per input.

The upper tail of real logits is roughly exponential, with the scale ``tail_scale`` across people and
``temporal_tail_scale`` across one person's windows. The maximum of n therefore exceeds a single one by scale * ln(n).
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from mmram.detectors.calibration_file import OutputParameters
from mmram.inference.postprocessing.observations import (
    MAX_GAP_SECONDS,
    FaceObservation,
    RefinementRequest,
    to_logit,
    to_probability,
)
from mmram.inference.postprocessing.tracks import MIN_SEGMENT_FRAMES, MIN_SEGMENT_SECONDS, Track

PROTOCOL_FRAME_COUNT = 32
MIN_CONTRAST_FRAMES = 8  # the number of faces from which a track's median logit is reliable
_CONTRAST_WEIGHT = 0.4  # the fraction of a track's negative median logit that is added to its windows' penalty
_REFINEMENT_OFFSETS = (-0.9, -0.45, 0, 0.45, 0.9)  # seconds from an isolated face, at which refinement confirms it
_REFERENCE_BLUR, _MIN_BLUR, _MAX_BLUR = 0.01, 0.006, 0.02


class TemporalWindow(NamedTuple):
    """A face and its track's neighboring faces, as a candidate for a short fake."""

    face: FaceObservation
    confirmed_logit: float  # supported by at least three faces, or -inf
    max_logit: float  # the upper bound on ``confirmed_logit`` once ``requests`` have their results
    penalty: float
    requests: list[RefinementRequest]

    @property
    def statistic(self) -> float:
        """The upper bound on the window's test statistic."""
        return self.max_logit - self.penalty


def compute_log_blur(face: FaceObservation) -> float:
    """Return the logarithm of the face's clamped blur, which is 0 for a face of typical sharpness."""
    return math.log(min(max(face.blur, _MIN_BLUR), _MAX_BLUR) / _REFERENCE_BLUR)


@dataclass(frozen=True)
class TrackStatistic:
    """The test statistic of one track for one model output."""

    track: Track
    output_index: int
    parameters: OutputParameters
    person_count: int  # the classifiable people in the input
    frame_count: int  # the protocol frames per video in the calibration

    def adjust_logit(self, face: FaceObservation) -> float:
        """Return the face's logit on the outputs' common scale, minus the shift that its blur gives a real face."""
        blur_shift = self.parameters.blur_slope * compute_log_blur(face)
        return face.logits[self.output_index] - self.parameters.threshold_offset - blur_shift

    @cached_property
    def adjusted_logits(self) -> list[float]:
        return [self.adjust_logit(face) for face in self.track.usable_faces]

    @property
    def penalty(self) -> float:
        """The penalty of the track's mean."""
        return self._compute_variance_penalty(len(self.adjusted_logits)) + self._crowd_penalty

    @cached_property
    def mean_statistic(self) -> float:
        """The statistic of the track's mean score, or -inf if the track has too few faces."""
        if not self.track.has_enough_faces:
            return -math.inf
        return to_logit(fmean(map(to_probability, self.adjusted_logits))) - self.penalty

    @cached_property
    def windows(self) -> list[TemporalWindow]:
        return list(self._generate_windows()) if self.track.observations.media_type == 'video' else []

    @cached_property
    def upper_bound(self) -> float:
        """A bound that refinement can only lower. It is -inf if refinement showed that the track is too brief."""
        return max([self.mean_statistic, *(window.statistic for window in self.windows)])

    @cached_property
    def confirmed_value(self) -> float:
        """The statistic without the windows that were too low to be refined, or `upper_bound` if nothing remains."""
        value = max([self.mean_statistic, *(window.confirmed_logit - window.penalty for window in self.windows)])
        return value if value > -math.inf else self.upper_bound

    @property
    def _crowd_penalty(self) -> float:
        return self.parameters.tail_scale * math.log(self.person_count)

    def _generate_windows(self) -> Iterator[TemporalWindow]:
        """Yield the window around each usable face, unless refinement showed that the face is isolated."""
        faces, logits = self.track.usable_faces, self.adjusted_logits
        times = [face.time for face in faces]
        # Low video quality raises all of a track's logits, and a short fake only some, so a low median is evidence.
        contrast = _CONTRAST_WEIGHT * min(median(logits), 0) if len(faces) >= MIN_CONTRAST_FRAMES else 0
        base_penalty = contrast + self.parameters.window_penalty + self._crowd_penalty
        # The lower bound keeps sparser sampling from lowering the penalty.
        candidate_count = max(len(faces), self.frame_count / self.person_count)
        sampled_points = list(self.track.sampled_faces.items())
        sampled_indices = {time: index for index, (time, _) in enumerate(sampled_points)}
        for face, logit in zip(faces, logits, strict=True):
            start = bisect_left(times, face.time - MIN_SEGMENT_SECONDS)
            stop = bisect_right(times, face.time + MIN_SEGMENT_SECONDS)
            face_count = stop - start
            penalty = base_penalty + self._compute_variance_penalty(max(face_count, MIN_SEGMENT_FRAMES))
            penalty += self.parameters.temporal_tail_scale * math.log(max(candidate_count / face_count, 1))
            if face_count >= MIN_SEGMENT_FRAMES and times[stop - 1] - times[start] >= self.track.min_segment_seconds:
                confirmed = _compute_robust_mean(logits[start:stop])
                yield TemporalWindow(max(faces[start:stop], key=self.adjust_logit), confirmed, confirmed, penalty, [])
                continue
            refined_points, requests = self._get_refined_points(face)
            index = sampled_indices[face.time]
            sampled_logit = self._find_max_triple_logit(sampled_points[max(index - 2, 0) : index + 3])
            confirmed = min(max(self._find_max_triple_logit(refined_points), sampled_logit), logit)
            if requests or confirmed > -math.inf:
                yield TemporalWindow(face, confirmed, logit if requests else confirmed, penalty, requests)

    def _get_refined_points(
        self, face: FaceObservation
    ) -> tuple[list[tuple[float, FaceObservation | None]], list[RefinementRequest]]:
        """Return (time, face) at each refinement offset from ``face``, and a request for each time without a result."""
        start, end = self.track.observations.time_range
        offsets = [offset for offset in _REFINEMENT_OFFSETS if start <= face.time + offset < end or not offset]
        times = [round(face.time + offset, 3) for offset in offsets]
        known = {time: self.track.refined_faces[time] for time in times if time in self.track.refined_faces}
        known[round(face.time, 3)] = face
        requests = [RefinementRequest(face, time) for time in times if time not in known]
        return [(time, known.get(time)) for time in times], requests

    def _find_max_triple_logit(self, points: Sequence[tuple[float, FaceObservation | None]]) -> float:
        """Return the highest robust mean of three consecutive faces that span a valid duration, or -inf."""
        logits = [
            _compute_robust_mean([self.adjust_logit(face) for face in (first, middle, last)])
            for (start, first), (_, middle), (end, last) in zip(points, points[1:], points[2:], strict=False)
            if first and middle and last and self.track.min_segment_seconds <= end - start <= 2.01 * MAX_GAP_SECONDS
        ]
        return max(logits, default=-math.inf)

    def _compute_variance_penalty(self, face_count: int) -> float:
        """Return how much the standard error of a mean over ``face_count`` faces exceeds the protocol's."""
        return self.parameters.logit_std * max(face_count**-0.5 - PROTOCOL_FRAME_COUNT**-0.5, 0)


def _compute_robust_mean(logits: Sequence[float]) -> float:
    """Return the lower of the mean and the median, since one outlier frame can raise the mean."""
    return min(fmean(logits), median(logits))


def compute_statistics(
    tracks: Sequence[Track], output_parameters: Sequence[OutputParameters], frame_count: int
) -> list[TrackStatistic]:
    """Return one statistic for each output and each track that passed the quality checks."""
    classifiable = [track for track in tracks if not track.quality_issue]
    return [
        TrackStatistic(track, output_index, parameters, len(classifiable), frame_count)
        for track in classifiable
        for output_index, parameters in enumerate(output_parameters)
    ]
