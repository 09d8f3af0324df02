"""Data association: assigning a person ID to each face.

An uncertain match gets a new ID, because one ID for two people could attribute a fake to the wrong person.
"""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import cv2
import numpy as np

from mmram.detectors import TrackingThresholds
from mmram.inference.postprocessing.observations import FaceObservation

_MAX_DISPLACEMENT = 0.8  # between sampled frames, as a fraction of the face's size
_MAX_TRACK_AGE = 3  # the sampled frames for which a track stays active without a match
_DESCRIPTOR_SIZE = 16  # pixels


class Appearance(NamedTuple):
    """Unit vectors, which are compared by cosine similarity."""

    descriptor: np.ndarray  # of the head and its background; see `compute_appearance_descriptor`
    embedding: np.ndarray | None = None  # the identity embedding, if the model has one


class TrackedFace(NamedTuple):
    observation: FaceObservation
    appearance: Appearance

    def with_person(self, person: int) -> TrackedFace:
        return TrackedFace(self.observation._replace(person=person), self.appearance)


def compute_appearance_descriptor(image: np.ndarray) -> np.ndarray:
    """Return a (256,) unit vector: a grayscale thumbnail without the low frequencies, which all portraits share."""
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (_DESCRIPTOR_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    high_pass = (gray - cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 3)).ravel() + 1e-3
    return high_pass / np.linalg.norm(high_pass)


def is_nearby(box: Sequence[float], other_boxes: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the (N, 4) ``other_boxes`` that the face in ``box`` can reach in one sampled frame."""
    size = math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
    return np.abs(other_boxes - box).reshape(-1, 2, 2).mean(axis=1).max(axis=1) < _MAX_DISPLACEMENT * size


def compute_match_margin(first: Appearance, second: Appearance, thresholds: TrackingThresholds) -> float:
    """Return the similarity of two nearby faces minus its threshold. Above 0, they are the same person."""
    descriptor_similarity = float(first.descriptor @ second.descriptor)
    if first.embedding is None or second.embedding is None:
        return descriptor_similarity - thresholds.descriptor_nearby
    # Two single faces must be more similar than two means. Within a shot, constant hair and background lower that.
    shot_bonus = thresholds.shot_weight * max(descriptor_similarity - thresholds.same_shot, 0)
    return float(first.embedding @ second.embedding) + shot_bonus - thresholds.same_position


def assign_person_ids(
    faces: Sequence[TrackedFace], thresholds: TrackingThresholds, check_cancelled: Callable[[], None]
) -> list[TrackedFace]:
    """Return a video's faces with person IDs, from 1 in order of appearance.

    Faces are linked into tracklets within a shot, and tracklets are then merged across cuts by re-identification.
    """
    tracklets = _link_tracklets(_sort_by_position(faces), thresholds, check_cancelled)
    # Repeat until convergence: a mean over more faces can match where one face could not.
    while len(merged := _merge_tracklets(tracklets, thresholds, check_cancelled)) < len(tracklets):
        tracklets = merged
    assigned = [face.with_person(person) for person, tracklet in enumerate(tracklets, 1) for face in tracklet]
    return sorted(assigned, key=lambda face: face.observation)


def assign_distinct_person_ids(faces: Sequence[TrackedFace]) -> list[TrackedFace]:
    """Return the faces of a still image, each as its own person. Faces are not tracked across pages."""
    return [face.with_person(person) for person, face in enumerate(_sort_by_position(faces), 1)]


def _sort_by_position(faces: Sequence[TrackedFace]) -> list[TrackedFace]:
    return sorted(faces, key=lambda face: (face.observation.frame, face.observation.box))


def _link_tracklets(
    faces: Sequence[TrackedFace], thresholds: TrackingThresholds, check_cancelled: Callable[[], None]
) -> list[list[TrackedFace]]:
    """Return tracklets from greedy frame-to-frame matching of ``faces``, which are sorted by frame."""
    tracklets: list[list[TrackedFace]] = []
    last_steps: dict[int, int] = {}  # the step of each active tracklet's last match, by tracklet index
    for step, (_, group) in enumerate(groupby(faces, key=lambda face: face.observation.frame)):
        check_cancelled()
        last_steps = {index: last_step for index, last_step in last_steps.items() if step - last_step <= _MAX_TRACK_AGE}
        active_indices, detections = np.array(list(last_steps), int), list(group)
        boxes = np.array([tracklets[index][-1].observation.box for index in active_indices]).reshape(-1, 4)
        candidates = [
            (compute_match_margin(face.appearance, tracklets[index][-1].appearance, thresholds), face_index, index)
            for face_index, face in enumerate(detections)
            for index in active_indices[is_nearby(face.observation.box, boxes)].tolist()
        ]
        matches: dict[int, int] = {}  # the tracklet index, by face index
        for margin, face_index, index in sorted(candidates, reverse=True):
            if margin > 0 and face_index not in matches and last_steps[index] < step:
                matches[face_index], last_steps[index] = index, step
        for face_index, face in enumerate(detections):
            if (index := matches.get(face_index, len(tracklets))) == len(tracklets):
                tracklets.append([])
            tracklets[index].append(face)
            last_steps[index] = step
    return tracklets


def _merge_tracklets(
    tracklets: Sequence[list[TrackedFace]], thresholds: TrackingThresholds, check_cancelled: Callable[[], None]
) -> list[list[TrackedFace]]:
    """Return ``tracklets`` after one pass of merging by identity embedding, or by descriptor if they have none."""
    people: list[list[TrackedFace]] = []
    embedding_gallery = _Gallery('embedding', thresholds.same_person, thresholds.gallery_penalty)
    descriptor_gallery = _Gallery('descriptor', thresholds.descriptor_anywhere, thresholds.gallery_penalty)
    for tracklet in tracklets:
        check_cancelled()
        has_embedding = any(face.appearance.embedding is not None for face in tracklet)
        gallery = embedding_gallery if has_embedding else descriptor_gallery
        if (person_index := gallery.match_or_enroll(tracklet, len(people))) == len(people):
            people.append([])
        people[person_index] += tracklet
    return people


class _Gallery:
    """Each person's mean feature vector. The dot product of two means is the mean similarity of all face pairs."""

    def __init__(self, feature_name: Literal['embedding', 'descriptor'], threshold: float, size_penalty: float) -> None:
        self._feature_name, self._threshold = feature_name, threshold
        self._size_penalty = size_penalty  # times ln(gallery size), since more people give more chance matches
        self._people: list[tuple[int, set[int]]] = []  # each row's person index and frame indices
        self._means: np.ndarray = np.empty(0, np.float32)
        self._face_counts: list[int] = []

    def match_or_enroll(self, tracklet: Sequence[TrackedFace], new_index: int) -> int:
        """Return the index of the most similar person who shares no frame with ``tracklet``, or else ``new_index``."""
        vectors = [vector for face in tracklet if (vector := getattr(face.appearance, self._feature_name)) is not None]
        mean, frames = np.mean(vectors, axis=0), {face.observation.frame for face in tracklet}
        similarities = self._means @ mean if self._people else np.empty(0)
        for row in np.argsort(-similarities).tolist():
            if similarities[row] <= self._threshold + self._size_penalty * math.log(len(similarities)):
                break
            person_index, person_frames = self._people[row]
            if person_frames.isdisjoint(frames):
                person_frames |= frames
                self._face_counts[row] += len(vectors)
                self._means[row] += (mean - self._means[row]) * len(vectors) / self._face_counts[row]
                return person_index
        self._people.append((new_index, frames))
        self._face_counts.append(len(vectors))
        self._means = np.vstack([self._means.reshape(-1, len(mean)), mean])
        return new_index
