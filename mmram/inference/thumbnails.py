"""Rendering a report's images: face thumbnails, frames with their boxes, and heatmaps."""

import base64

import cv2
import numpy as np

from mmram.face_detection.geometry import CONTEXT_MARGIN, Face, crop_face, crop_with_context, rotate_face
from mmram.inference.postprocessing.observations import FaceObservation, Observations, QualityIssue
from mmram.inference.postprocessing.structures import Decision, PersonDecision
from mmram.inference.tracking.tracker import FaceTracker
from mmram.media.frames import FrameSource
from mmram.media.images import encode_jpeg
from mmram.reporting.images import AnnotatedFrame, FaceBox, FaceState, Heatmap, ReportImages

_MAX_THUMBNAILS, _MAX_SMALL_THUMBNAILS = 24, 200  # small ones are for further people who have a quality issue
_HEATMAP_COUNT = 3
_MAX_DETAILED_PEOPLE = 6  # flagged people, each of whom gets a heatmap and an annotated frame
_FRAME_SIZE, _THUMBNAIL_SIZE, _SMALL_THUMBNAIL_SIZE = 800, 128, 64  # the longer edge, in pixels
_JPEG_QUALITY = 82
_FacesByPerson = dict[int, list[FaceObservation]]


def render_report_images(
    observations: Observations, decision: Decision, frame_source: FrameSource, tracker: FaceTracker
) -> ReportImages:
    """Return a report's images. The few frames that they show are decoded again, so that scoring keeps no pixels."""
    people = {person.track.person: person for person in sorted(decision.people, key=_get_display_order)}
    flagged = {key: _get_flagged_faces(person, decision) for key, person in people.items() if person.is_flagged}
    thumbnail_sizes = _select_thumbnail_faces(list(people.values()), flagged)
    heatmap_faces = _select_heatmap_faces(people, flagged, has_verdict=decision.margin is not None)
    annotated_indices = _select_annotated_frames(heatmap_faces or list(thumbnail_sizes), flagged)
    frame_indices = sorted({face.frame for face in [*thumbnail_sizes, *heatmap_faces]})

    images, annotated_frames = ReportImages(dict.fromkeys((face.person for face in thumbnail_sizes), '')), {}
    for index, image, _ in frame_source.read_frames(frame_indices):
        tracker.job.check_cancelled()
        if index in annotated_indices:
            scale = np.tile(image.shape[1::-1], 2)
            boxes = [
                FaceBox(face.person, tuple((face.box / scale).tolist()), _get_state(face, people[face.person], flagged))
                for face in observations.faces
                if face.frame == index
            ]
            annotated_frames[index] = AnnotatedFrame(observations.sampled_times[index], _encode_image(image), boxes)
        for face in (face for face in thumbnail_sizes if face.frame == index):
            crop = rotate_face(crop_face(Face(image, np.array(face.box)), CONTEXT_MARGIN), face.quarter_turns)
            images.thumbnails[face.person] = _encode_image(crop.image, thumbnail_sizes[face])
        for face in (face for face in heatmap_faces if face.frame == index):
            if heatmap := _render_heatmap(image, face, people[face.person].output_index, tracker):
                images.heatmaps.append(heatmap)
    images.annotated_frame = annotated_frames.pop(annotated_indices[0], None)
    images.further_scenes = list(annotated_frames.values())
    return images


def _select_thumbnail_faces(people: list[PersonDecision], flagged: _FacesByPerson) -> dict[FaceObservation, int]:
    """Return the largest face of each person who gets a thumbnail, with the thumbnail's size in pixels."""
    unclassified = [person for person in people[_MAX_THUMBNAILS:] if isinstance(person.reason, QualityIssue)]
    groups = (people[:_MAX_THUMBNAILS], _THUMBNAIL_SIZE), (unclassified[:_MAX_SMALL_THUMBNAILS], _SMALL_THUMBNAIL_SIZE)
    return {
        max(flagged.get(track.person) or track.usable_faces or track.all_faces, key=lambda face: face.size): size
        for group, size in groups
        for track in (person.track for person in group)
    }


def _select_heatmap_faces(
    people: dict[int, PersonDecision], flagged: _FacesByPerson, has_verdict: bool
) -> list[FaceObservation]:
    """Return the faces with the highest logits, in descending order, and at least one of each flagged person."""

    def get_logit(face: FaceObservation) -> float:
        return face.logits[people[face.person].output_index]

    # A heatmap is bright somewhere on any face, so if there is a verdict, only flagged faces get one.
    classifiable = [person.track.usable_faces for person in people.values() if not person.track.quality_issue]
    groups = flagged.values() if has_verdict else classifiable
    required = [max(faces, key=get_logit) for faces in list(flagged.values())[:_MAX_DETAILED_PEOPLE]]
    others = sorted((face for faces in groups for face in faces if face not in required), key=get_logit, reverse=True)
    return sorted(required + others[: max(_HEATMAP_COUNT - len(required), 0)], key=get_logit, reverse=True)


def _select_annotated_frames(faces: list[FaceObservation], flagged: _FacesByPerson) -> list[int]:
    """Return the frame of the first face, and of each further one whose flagged person no earlier frame shows."""
    indices = [faces[0].frame]
    for face in faces:
        if face.person in flagged and not any(other.frame in indices for other in flagged[face.person]):
            indices.append(face.frame)
    return indices


def _get_display_order(person: PersonDecision) -> tuple[float, bool, int]:
    """Return a sort key: flagged people by margin, then the other classified ones, each by descending track length."""
    return -max(person.margin or 0, 0), isinstance(person.reason, QualityIssue), -len(person.track.all_faces)


def _get_flagged_faces(person: PersonDecision, decision: Decision) -> list[FaceObservation]:
    """Return the sampled faces in the person's segments, or all usable faces if there is no segment."""
    segment_faces = {face for segment in decision.segments or () for face in segment.faces}
    return [face for face in person.track.usable_faces if face in segment_faces] or person.track.usable_faces


def _get_state(face: FaceObservation, person: PersonDecision, flagged: _FacesByPerson) -> FaceState:
    if face in flagged.get(face.person, ()):
        return 'fake'
    return 'unjudged' if face.quality_issue or person.margin is None else 'not_flagged'


def _render_heatmap(
    image: np.ndarray, observation: FaceObservation, output_index: int, tracker: FaceTracker
) -> Heatmap | None:
    """Return the model's input crop and its heatmap, or None if the scorer has no heatmaps."""
    face = crop_with_context(Face(image, np.array(observation.box, np.float32)))
    if observation.quarter_turns:
        face, _ = tracker.face_detector.rotate_upright(face)
    crop = tracker.scorer.crop_rule(face)
    if (heatmaps := tracker.scorer.compute_heatmaps(crop[None], output_index)) is None:
        return None
    overlay = overlay_heatmap(crop, heatmaps[0])
    return Heatmap(observation.person, observation.time, _encode_image(crop), _encode_image(overlay))


def overlay_heatmap(image: np.ndarray, heatmap: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) RGB ``image`` in grayscale, blended with the (H, W) ``heatmap`` of values from 0 to 1."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    colors = cv2.applyColorMap((255 * heatmap).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return (0.45 * gray + 0.55 * colors).astype(np.uint8)


def _encode_image(image: np.ndarray, max_size: int = _FRAME_SIZE) -> str:
    """Return ``image`` as a base64 JPEG whose longer edge is at most ``max_size`` pixels."""
    scale = min(max_size / max(image.shape[:2]), 1)
    size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
    return base64.b64encode(encode_jpeg(cv2.resize(image, size, interpolation=cv2.INTER_AREA), _JPEG_QUALITY)).decode()
