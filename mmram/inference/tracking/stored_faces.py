"""Scoring and tracking the faces of a face store."""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
from tqdm import tqdm

from mmram.detectors import Scorer
from mmram.face_detection.geometry import crop_face, resize_square
from mmram.inference.postprocessing.observations import FaceObservation, Observations
from mmram.inference.tracking.association import assign_person_ids
from mmram.inference.tracking.augmentation import score_crops
from mmram.inference.tracking.job import Job
from mmram.inference.tracking.tracker import PendingFace, score_faces
from mmram.media.frames import get_uniform_indices
from mmram.store import FaceKey, FaceStore, StoredClip
from mmram.utils.device import get_cpu_count
from mmram.utils.fileio import escape_control_characters

_ASSUMED_FPS = 27  # a store has no timestamps; this is between the usual 25 and 30
Degradation = Callable[[np.ndarray, FaceKey], np.ndarray]


def score_store(scorer: Scorer, store: FaceStore, degrade: Degradation | None = None) -> dict[FaceKey, float]:
    """Return the score of each stored face. ``degrade`` transforms a crop before it is resized."""
    crop_rule = scorer.crop_rule

    def load_crop(key: FaceKey) -> np.ndarray:
        image = crop_face(store.read_face(*key), crop_rule.margin).image
        return resize_square(degrade(image, key) if degrade else image, crop_rule.size, crop_rule.antialias)

    keys = list(map(FaceKey._make, store.get_face_keys().tolist()))
    still_clips = {clip.clip for clip in store.iter_clips() if clip.length == 1}
    crops = ((key, load_crop(key), key.clip in still_clips) for key in keys)
    description = escape_control_characters(store.header.dataset)
    with ThreadPoolExecutor(get_cpu_count()) as pool:
        scores = ((key, prediction.score) for key, prediction in score_crops(scorer, pool, crops))
        return dict(tqdm(scores, description, len(keys), unit='face', leave=False, delay=2, disable=None))


def track_stored_clip(scorer: Scorer, pool: Executor, store: FaceStore, clip: StoredClip) -> Observations:
    """Return approximate observations: a store has no secondary faces, frame coordinates or frames for refinement."""
    job, pending_faces = Job(), []
    for key in store.get_clip_face_keys(clip.clip):
        face = store.read_face(*key)
        observation = FaceObservation(key.frame, key.frame / _ASSUMED_FPS, 0, tuple(face.box.tolist()))
        pending_faces.append(PendingFace.from_observation(observation, face))
    scored_faces = score_faces(scorer, pool, pending_faces, job, is_still=clip.length == 1)
    faces = [face.observation for face in assign_person_ids(scored_faces, scorer.tracking, job.check_cancelled)]
    frames = get_uniform_indices(clip.length, store.header.settings.frames)
    if not (face_frames := {face.frame for face in faces}) <= set(frames):
        frames = sorted(face_frames)  # a dataset of extracted frames has its own numbering
    sampled_times = {frame: frame / _ASSUMED_FPS for frame in frames}
    if clip.length == 1:
        return Observations('image', (0, 0), sampled_times, faces)
    return Observations('video', (0, (max(frames) + 1) / _ASSUMED_FPS), sampled_times, faces)
