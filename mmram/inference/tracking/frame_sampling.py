"""Selecting the frames of a video to examine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import pairwise

import numpy as np

from mmram.inference.postprocessing.observations import MAX_GAP_SECONDS
from mmram.media.frames import FrameSource, get_uniform_indices

_EXAMINATION_COST = 50  # detecting and scoring a face in a 720p frame costs about as much as decoding 50 frames


def is_still_image(frame_source: FrameSource) -> bool:
    """Return True for a photo and for a multi-page image, whose frames are independent images."""
    return len(frame_source) == len(frame_source.get_pages())


@dataclass(frozen=True)
class FrameSampler:
    """Selects ``frame_count`` evenly spaced frames, or one per ``interval`` seconds, from ``start`` to ``end``.

    If ``dense``, additional frames fill each gap that is longer than `MAX_GAP_SECONDS`.
    """

    frame_count: int | None
    interval: float | None = None
    start: float | None = None
    end: float | None = None
    dense: bool = False

    @property
    def protocol_frame_count(self) -> int | None:
        """``frame_count`` if the frames are those that `mmram prepare` selects, and None otherwise."""
        return self.frame_count if not self.start and self.end is None else None

    def get_time_range(self, frame_source: FrameSource) -> tuple[float, float]:
        """Return ``start`` and ``end`` in seconds, clipped to the video, or (0, 0) for an image."""
        if is_still_image(frame_source):
            return 0, 0
        start = max(self.start or 0, frame_source.timestamps[0])
        return float(start), float(min(self.end or math.inf, frame_source.duration))

    def get_protocol_indices(self, frame_source: FrameSource) -> list[int]:
        """Return the indices of the frames that determine the protocol score: for an image, all of its pages."""
        if is_still_image(frame_source):
            return list(range(len(frame_source)))
        start, end = self.get_time_range(frame_source)
        indices = np.flatnonzero((frame_source.timestamps >= start) & (frame_source.timestamps <= end))
        if self.interval is None:
            return indices[get_uniform_indices(len(indices), self.frame_count or 1)].tolist()
        bins = np.floor((frame_source.timestamps[indices] - start) / self.interval + 1e-6)
        return indices[np.unique(bins, return_index=True)[1]].tolist()

    def get_frame_indices(
        self, frame_source: FrameSource, check_cancelled: Callable[[], None] = lambda: None
    ) -> list[int]:
        """Return the ascending indices of all frames to examine: the protocol frames, and those that fill gaps."""
        indices = self.get_protocol_indices(frame_source)
        if not self.dense or not indices or is_still_image(frame_source):
            return indices
        if len(indices) == 1:
            indices.append(frame_source.get_frame_index(self.get_time_range(frame_source)[1]))
        paths = (_find_cheapest_path(frame_source, start, end, check_cancelled) for start, end in pairwise(indices))
        return [indices[0], *(index for path in paths for index in path)]


def _find_cheapest_path(
    frame_source: FrameSource, start_index: int, end_index: int, check_cancelled: Callable[[], None]
) -> list[int]:
    """Return the frames in (``start_index``, ``end_index``] that leave no long gap at the least cost.

    This is Dijkstra's algorithm from the end backwards. Each step is the longest allowed, or stops at a keyframe.
    """
    timestamps, keyframes = frame_source.timestamps, np.concatenate([[0], frame_source.keyframes, [len(frame_source)]])
    successors: dict[int, int] = {}  # for each visited index, the next one on its cheapest path to ``end_index``
    queue = [(0, end_index, end_index)]
    while True:
        check_cancelled()
        cost, index, successor = heappop(queue)
        if index in successors:
            continue
        successors[index] = successor
        if index == start_index:
            break
        earliest = timestamps.searchsorted(timestamps[index] - MAX_GAP_SECONDS - 1e-9)
        earliest = max(min(earliest, index - 1), start_index)
        gop_start = keyframes[keyframes.searchsorted(index, 'right') - 1]
        for predecessor in {int(earliest), int(keyframes[keyframes.searchsorted(earliest)])}:
            if predecessor < index:
                decoded_count = index - max(predecessor, gop_start)
                heappush(queue, (cost + _EXAMINATION_COST + decoded_count, predecessor, index))
    path = [start_index]
    while path[-1] != end_index:
        path.append(successors[path[-1]])
    return path[1:]
