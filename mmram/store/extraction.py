"""Extracts the faces of clips in parallel workers."""

import functools
import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
from joblib import Parallel, delayed

from mmram.benchmarks import REAL, Clip
from mmram.errors import InputError, UnreadableError, format_internal_error
from mmram.face_detection.face_detector import FaceDetector
from mmram.media.loading import compute_content_hash, open_frame_source
from mmram.store.schema import StoreSettings
from mmram.store.writer import ClipResult, FaceRow, to_face_row

_MAX_PENDING_CLIPS = 64  # per worker. All their faces may be in memory until they are written


@dataclass(frozen=True)
class ExtractionConfig:
    settings: StoreSettings
    landmark_model_path: Path | None
    device: str


def needs_landmarks(clip: Clip) -> bool:
    """Return whether the clip's faces may be disturbed, or are training fakes that may be blended into others."""
    return clip.split == 'train' or (clip.label == REAL and clip.split != 'test')


def compute_fingerprint(clip: Clip, frame_count: int) -> str:
    """Return a hash of all source data that the clip's ``frame_count`` frames are read from."""
    return compute_content_hash(clip.source, frame_count=frame_count)


def extract_clips(
    config: ExtractionConfig, clips: Sequence[tuple[int, Clip]], worker_count: int
) -> Iterator[tuple[int, ClipResult]]:
    """Yield (clip index, result) in order of completion. After an internal error, the outcome is 'pending'."""
    for start in range(0, len(clips), batch_size := _MAX_PENDING_CLIPS * worker_count):
        pending_clips = dict(clips[start : start + batch_size])
        try:
            for clip_index, result in _run_in_workers(config, list(pending_clips.items()), worker_count):
                del pending_clips[clip_index]
                yield clip_index, result
        except BrokenProcessPool:
            yield from ((clip_index, _extract_in_isolation(config, clip)) for clip_index, clip in pending_clips.items())


def _extract_in_isolation(config: ExtractionConfig, clip: Clip) -> ClipResult:
    """Return one clip's result after a worker crash. The clip is unreadable only if decoding alone crashes."""
    try:
        [(_, result)] = _run_in_workers(config, [(0, clip)], worker_count=2)
    except BrokenProcessPool as error:
        result = ClipResult('pending', format_internal_error(error))
        try:
            list(_run_in_workers(config, [(0, clip)], worker_count=2, task=_decode_clip))
        except BrokenProcessPool:
            return ClipResult('unreadable', 'reading it crashed the decoder, or exhausted the memory')
    return result


def _decode_clip(config: ExtractionConfig, clip_index: int, clip: Clip) -> None:
    with suppress(UnreadableError), open_frame_source(clip.source) as frame_source:
        deque(frame_source.sample_frames(config.settings.frames), maxlen=0)


def _run_in_workers(
    config: ExtractionConfig, clips: Sequence[tuple[int, Clip]], worker_count: int, task: Callable | None = None
) -> Iterator[tuple[int, ClipResult]]:
    # dlib holds the GIL, so a CPU gets processes. Threads share one CUDA context.
    options = (
        {'initializer': _initialize_worker, 'initargs': (os.getpid(), Path.cwd())}
        if config.device == 'cpu'
        else {'prefer': 'threads'}
    )
    parallel = Parallel(worker_count, return_as='generator_unordered', batch_size=1, **options)
    return parallel(delayed(task or _extract_clip)(config, clip_index, clip) for clip_index, clip in clips)


def _extract_clip(config: ExtractionConfig, clip_index: int, clip: Clip) -> tuple[int, ClipResult]:
    face_detector = _get_face_detector(config)
    rows: list[FaceRow] = []
    try:
        content_hash = compute_content_hash(clip.source)
        fingerprint = (
            content_hash if isinstance(clip.source, Path) else compute_fingerprint(clip, config.settings.frames)
        )
        with open_frame_source(clip.source) as frame_source:
            for frame, size_hint in face_detector.attach_size_hint(
                frame_source, frame_source.sample_frames(config.settings.frames)
            ):
                rows += map(to_face_row, face_detector(frame, needs_landmarks(clip), size_hint))
    except UnreadableError as error:
        return clip_index, ClipResult('unreadable', str(error))
    except InputError, OSError, ImportError:  # an environment error would recur for every clip
        raise
    except Exception as error:
        return clip_index, ClipResult('pending', format_internal_error(error))
    return clip_index, ClipResult(
        'ok' if rows else 'no_face', '; '.join(frame_source.notes), content_hash, len(frame_source), fingerprint, rows
    )


@functools.lru_cache(1)
def _get_face_detector(config: ExtractionConfig) -> FaceDetector:
    return FaceDetector(
        config.settings.detector,
        config.settings.cropped,
        config.landmark_model_path,
        config.device,
        detect_secondary_faces=False,
    )


def _initialize_worker(parent_pid: int, working_directory: Path) -> None:
    os.chdir(working_directory)  # as an argument, it stops joblib from reusing workers of another directory
    cv2.setNumThreads(1)
    gc.freeze()  # joblib collects garbage every second, and would traverse all imported modules each time
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """Exit once the parent process is gone. Otherwise a worker outlives a killed parent."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)
