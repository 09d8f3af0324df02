"""Temporal localization: the segments in which a flagged person's face is fake."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from mmram.inference.postprocessing.observations import (
    MAX_GAP_SECONDS,
    MAX_STRIDE_SECONDS,
    FaceObservation,
    RefinementRequest,
)
from mmram.inference.postprocessing.statistics import TrackStatistic

_PRECISION_SECONDS = 0.3  # the largest gap between the examined times on either side of a segment's boundary
_MAX_DIP_SECONDS = 1  # a segment continues through low or missing faces for this long
_MAX_STEP_SECONDS = MAX_GAP_SECONDS + 1e-3  # times are rounded to milliseconds
_STRIDE_OFFSETS = range(MAX_GAP_SECONDS, MAX_STRIDE_SECONDS + 1, MAX_GAP_SECONDS)


class FlaggedSegment(NamedTuple):
    person: int
    start: float  # seconds
    end: float
    faces: list[FaceObservation]


@dataclass(frozen=True)
class SegmentLocalizer:
    """Finds the segments of one flagged track.

    A point is an examined time with the person's face, or None. A run is a list of the indices of contiguous points
    whose logits exceed the segment threshold.
    """

    statistic: TrackStatistic
    threshold: float  # of the test statistic

    def plan_refinement(self) -> list[RefinementRequest]:
        """Return the requests for each segment boundary that is not yet located to `_PRECISION_SECONDS`."""
        requests = []
        for run in self._runs:
            for index, direction in ((run[0], -1), (run[-1], 1)):
                time, face = self._points[index]
                offsets = _get_search_offsets(abs(self._get_adjacent_time(index, direction) - time))
                requests += [RefinementRequest(face, round(time + direction * offset, 3)) for offset in offsets if face]
        # At a huge timestamp, an offset is lost to floating-point rounding. Repeating a request would never terminate.
        examined_times = {time for time, _ in self._points}
        return [request for request in requests if request.time not in examined_times]

    def find_segments(self) -> list[FlaggedSegment]:
        """Return the runs that last long enough or contain a flagged window, in temporal order."""
        track, segments = self.statistic.track, []
        for run in self._runs:
            first_time, last_time, faces = self._points[run[0]][0], self._points[run[-1]][0], self._get_faces(run)
            # A boundary is midway to the adjacent examined time, but is extrapolated no further than the precision.
            start = max((first_time + self._get_adjacent_time(run[0], -1)) / 2, first_time - _PRECISION_SECONDS)
            end = min((last_time + self._get_adjacent_time(run[-1], 1)) / 2, last_time + _PRECISION_SECONDS)
            if end - start >= track.min_segment_seconds or any(face in self._flagged_windows for face in faces):
                segments.append(FlaggedSegment(track.person, start, end, faces))
        return segments

    @cached_property
    def _points(self) -> list[tuple[float, FaceObservation | None]]:
        track = self.statistic.track
        sampled_faces = {round(time, 3): face for time, face in track.sampled_faces.items()}
        return sorted((track.refined_faces | sampled_faces).items(), key=lambda point: point[0])

    @cached_property
    def _flagged_windows(self) -> dict[FaceObservation, float]:
        """The confirmed logit of each window that alone flags the person, by the window's face."""
        return {
            window.face: window.confirmed_logit
            for window in self.statistic.windows
            if window.confirmed_logit - window.penalty > self.threshold
        }

    @cached_property
    def _segment_threshold(self) -> float:
        """The logit above which a face is in a segment: between the track's median and its lowest flagged window."""
        median_logit = median(self.statistic.adjusted_logits)
        lowest_window = min(self._flagged_windows.values(), default=None)
        if median_logit > self.threshold:  # noise below the threshold must not split an entirely fake track
            threshold = min(self.threshold, median_logit - 2 * self.statistic.parameters.logit_std)
        else:
            threshold = self.threshold if lowest_window is None else (median_logit + lowest_window) / 2
        return threshold if lowest_window is None else min(threshold, lowest_window - 1e-6)

    @cached_property
    def _runs(self) -> list[list[int]]:
        runs: list[list[int]] = []
        for index, (_, face) in enumerate(self._points):
            if face and self.statistic.adjust_logit(face) > self._segment_threshold:
                if runs and self._is_contiguous(runs[-1][-1], index):
                    runs[-1].append(index)
                else:
                    runs.append([index])
        # Refinement only locates what sampling has found, so a run must be flagged by its sampled faces.
        sampled_faces = set(self.statistic.track.usable_faces)
        return [run for run in runs if self._is_flagged(sampled_faces.intersection(self._get_faces(run)))]

    def _is_flagged(self, faces: set[FaceObservation]) -> bool:
        if any(face in self._flagged_windows for face in faces):
            return True
        return bool(faces) and fmean(map(self.statistic.adjust_logit, faces)) > self.threshold

    def _is_contiguous(self, earlier_index: int, later_index: int) -> bool:
        """Return whether two high points belong to one run. Points of one frame do, however long it is shown."""
        (start, earlier_face), (end, later_face) = self._points[earlier_index], self._points[later_index]
        max_seconds = _MAX_STEP_SECONDS if later_index == earlier_index + 1 else _MAX_DIP_SECONDS
        return earlier_face == later_face or end - start <= max_seconds

    def _get_faces(self, run: list[int]) -> list[FaceObservation]:
        return list(dict.fromkeys(face for index in run if (face := self._points[index][1])))

    def _get_adjacent_time(self, index: int, direction: int) -> float:
        """Return the next examined time in ``direction`` (-1 or 1), or else that end of the time range."""
        if 0 <= index + direction < len(self._points):
            return self._points[index + direction][0]
        return self.statistic.track.observations.time_range[direction > 0]


def _get_search_offsets(gap: float) -> list[float]:
    """Return the offsets in seconds to examine within an unexamined ``gap``: fixed strides, thirds or the midpoint."""
    if gap > _MAX_STEP_SECONDS:
        return [offset for offset in _STRIDE_OFFSETS if offset < gap]
    if gap > 2 * _PRECISION_SECONDS:
        return [gap / 3, 2 * gap / 3]
    return [gap / 2] if gap > _PRECISION_SECONDS else []
