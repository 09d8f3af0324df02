"""Builds a face store from a listing."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from mmram.benchmarks import Clip, Listing
from mmram.errors import InputError, InternalError, UnreadableError
from mmram.face_detection import model_files
from mmram.face_detection.face_detector import PREPROCESSING_REVISION, FaceDetector
from mmram.face_detection.geometry import CONTEXT_MARGIN, MAX_CROP_SIZE
from mmram.media.frames import TEST_FRAME_COUNT, TRAIN_FRAME_COUNT
from mmram.store.extraction import ExtractionConfig, compute_fingerprint, extract_clips, needs_landmarks
from mmram.store.schema import StoredClip, StoreHeader, StoreSettings
from mmram.store.writer import open_shard
from mmram.utils.device import get_cpu_count, select_inference_device
from mmram.utils.fileio import escape_control_characters

_MAX_LISTED_ERRORS = 10


@dataclass
class PrepareResult:
    """The outcome for one shard."""

    clips: list[StoredClip]
    face_count: int


def prepare_store(
    listing: Listing,
    out: str | Path,
    *,
    frames: int = TEST_FRAME_COUNT,
    detector: str = 'retinaface',
    cropped: bool = False,
    workers: int | None = None,
    shard: tuple[int, int] = (0, 1),
    device: str | None = None,
) -> PrepareResult:
    """Store the faces of a listing's clips, or of their shard ``(index, count)``, in the directory ``out``.

    A second call resumes the first, and retries unreadable clips. An internal error leaves its clip pending, and raises
    `InternalError` after the other clips are finished.
    """
    settings = StoreSettings(
        frames, detector, cropped or listing.cropped, CONTEXT_MARGIN, MAX_CROP_SIZE, PREPROCESSING_REVISION
    )
    # Missing model files are reported here, once, before anything is written.
    landmark_path = model_files.fetch_landmark_model() if any(map(_needs_landmark_model, listing.clips)) else None
    needs_detector = landmark_path is not None or not settings.cropped
    device = select_inference_device(device) if needs_detector and detector == 'retinaface' else 'cpu'
    config = ExtractionConfig(settings, landmark_path, device)
    if needs_detector:
        FaceDetector(detector, device=device).load()

    shard_index, shard_count = shard
    header = StoreHeader(
        listing.dataset,
        _qualify_protocol(listing, settings),
        settings,
        landmark_path.name if landmark_path else None,
        _hash_manifest(listing.clips),
        shard_count,
    )
    manifest = [
        (clip_index, listing.clips[clip_index]) for clip_index in range(shard_index, len(listing.clips), shard_count)
    ]
    with open_shard(Path(out).expanduser(), shard_index, header, manifest) as writer:
        finished = writer.get_fingerprints()
        _check_unchanged(
            [(clip, finished[clip_index]) for clip_index, clip in manifest if clip_index in finished], frames, out
        )
        pending_clips = [entry for entry in manifest if entry[0] not in finished]
        results = extract_clips(config, pending_clips, min(workers or get_cpu_count(), len(pending_clips) or 1))
        for clip_index, result in tqdm(
            results,
            escape_control_characters(listing.dataset),
            len(manifest),
            initial=len(finished),
            unit='clip',
            disable=None,
        ):
            writer.write_clip(clip_index, result)
        prepared = PrepareResult(list(writer.iter_clips()), writer.count_faces())
    if internal_errors := [f'{clip.name}: {clip.reason}' for clip in prepared.clips if clip.outcome == 'pending']:
        summary = f'{out} has {len(internal_errors)} of {len(manifest)} clips pending. The same command retries them.'
        raise InternalError('\n'.join([summary, *internal_errors[:_MAX_LISTED_ERRORS]]))
    return prepared


def _check_unchanged(finished: list[tuple[Clip, str]], frame_count: int, store_directory: str | Path) -> None:
    """Raise `InputError` if a finished clip's source has changed. A missing source does not invalidate its faces."""
    changed_ids = []
    for clip, stored_fingerprint in tqdm(
        finished, 'checking finished clips', unit='clip', delay=2, leave=False, disable=None
    ):
        with suppress(UnreadableError):
            if compute_fingerprint(clip, frame_count) != stored_fingerprint:
                changed_ids.append(clip.id)
    if changed_ids:
        raise InputError(
            f'{store_directory} contains the faces of other files with the same names: {len(changed_ids)} differ, '
            f'such as {escape_control_characters(changed_ids[0])}. Choose another --out, or delete that store.'
        )


def _needs_landmark_model(clip: Clip) -> bool:
    return needs_landmarks(clip) and (
        isinstance(clip.source, Path) or not all(still.landmarks for still in clip.source)
    )


def _qualify_protocol(listing: Listing, settings: StoreSettings) -> str:
    """Return the listing's protocol, with a suffix for each setting that deviates from the paper."""
    if not listing.protocol:
        return ''
    default_frame_count = (
        TRAIN_FRAME_COUNT if all(clip.split == 'train' for clip in listing.clips) else TEST_FRAME_COUNT
    )
    deviations = {
        f'{settings.frames}-frames': settings.frames != default_frame_count,
        settings.detector: settings.detector != 'retinaface' and not settings.cropped,
        'cropped': settings.cropped != listing.cropped,
    }
    return '+'.join([listing.protocol, *(name for name, deviates in deviations.items() if deviates)])


def _hash_manifest(clips: list[Clip]) -> str:
    digest = hashlib.sha256()
    for clip in clips:
        digest.update(json.dumps([clip.id, clip.label, clip.split, clip.method]).encode())
    return digest.hexdigest()
