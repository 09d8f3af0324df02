"""The sources of a calibration: a directory of media, which is tracked as in `predict`, or a face store."""

import sys
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mmram.benchmarks import REAL, Request, read_layout
from mmram.detectors import Detector
from mmram.errors import UnreadableError
from mmram.face_detection.face_detector import FaceDetector
from mmram.inference.tracking.frame_sampling import FrameSampler
from mmram.inference.tracking.job import Job
from mmram.inference.tracking.stored_faces import track_stored_clip
from mmram.inference.tracking.tracker import FaceTracker, RefinementPlanner, TrackingResult
from mmram.media.frames import TEST_FRAME_COUNT
from mmram.media.loading import compute_content_hash, open_frame_source
from mmram.store import FaceStore, StoreConfig, StoredClip, normalize_store_configs, open_stores
from mmram.store.schema import SHARD_PATTERN
from mmram.utils.fileio import escape_control_characters


class CalibrationSample(NamedTuple):
    """One real input. ``track`` raises an `UnreadableError` if it cannot be decoded."""

    name: str
    hash: str  # of its content
    track: Callable[[], TrackingResult]
    refine: Callable[[TrackingResult, RefinementPlanner], TrackingResult]  # does nothing for a stored clip


@dataclass(frozen=True)
class CalibrationSource:
    name: str
    path: Path
    detector_name: str
    cropped: bool
    frame_count: int  # protocol frames per video
    from_media: bool  # False for a face store
    samples: list[CalibrationSample]
    excluded_count: int  # fakes, and clips that are known to have no face


def open_calibration_source(
    config: StoreConfig, detector: Detector, pool: Executor, face_detector: FaceDetector, job: Job | None = None
) -> CalibrationSource:
    """Return the source at ``config``. ``face_detector`` applies to a directory; a store records its own."""
    path = Path(normalize_store_configs(config)[0]['path']).expanduser()
    if path.is_dir() and not any(path.glob(SHARD_PATTERN)):
        return _open_directory(path, FaceTracker(detector.scorer, face_detector, pool, job or Job()))
    return _open_store(open_stores(config)[0], detector, pool)


def _open_directory(directory: Path, tracker: FaceTracker) -> CalibrationSource:
    listing, sampler = read_layout('folder', Request(directory, label=REAL)), FrameSampler(TEST_FRAME_COUNT, dense=True)
    for note in listing.notes:
        print(f'note: {escape_control_characters(note)}', file=sys.stderr)

    def track_file(path: Path) -> TrackingResult:
        with open_frame_source(path) as frame_source:
            return tracker.track(frame_source, sampler)

    def refine_file(path: Path, result: TrackingResult, planner: RefinementPlanner) -> TrackingResult:
        if not planner(result.observations):
            return result
        with open_frame_source(path) as frame_source:
            return tracker.refine(frame_source, result, planner)

    paths = {clip.id: clip.source for clip in listing.clips if isinstance(clip.source, Path)}
    samples = [
        CalibrationSample(name, _hash_file(path), partial(track_file, path), partial(refine_file, path))
        for name, path in paths.items()
    ]
    return CalibrationSource(
        name=listing.dataset,
        path=directory,
        detector_name=tracker.face_detector.name,
        cropped=tracker.face_detector.cropped,
        frame_count=TEST_FRAME_COUNT,
        from_media=True,
        samples=samples,
        excluded_count=0,
    )


def _hash_file(path: Path) -> str:
    try:
        return compute_content_hash(path)
    except UnreadableError:  # it is reported when the file is tracked
        return str(path)


def _open_store(store: FaceStore, detector: Detector, pool: Executor) -> CalibrationSource:
    def track_clip(clip: StoredClip) -> TrackingResult:
        return TrackingResult(track_stored_clip(detector.scorer, pool, store, clip), {})

    samples = [
        CalibrationSample(clip.name, clip.hash, partial(track_clip, clip), lambda result, _: result)
        for clip in store.iter_clips()
        if clip.label == REAL and clip.outcome == 'ok'
    ]
    settings = store.header.settings
    return CalibrationSource(
        name=store.header.dataset,
        path=store.path,
        detector_name=detector.face_detector if settings.cropped else settings.detector,
        cropped=settings.cropped,
        frame_count=settings.frames,
        from_media=False,
        samples=samples,
        excluded_count=store.count_clips() - len(samples),
    )
