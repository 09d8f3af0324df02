"""Detects and crops the faces of a frame. `prepare` and `predict` share this code, so they get identical pixels."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mmram.errors import InputError
from mmram.face_detection import model_files
from mmram.face_detection.geometry import (
    IOU_THRESHOLD,
    Detection,
    Face,
    compute_iou,
    crop_with_context,
    get_box_area,
    get_image_box,
)
from mmram.face_detection.retinaface import RetinaFace
from mmram.media.frames import Frame, FrameSource
from mmram.utils.parallel import ForkSafeLock

if TYPE_CHECKING:
    from mmram.face_detection.landmarks import LandmarkPredictor

FACE_DETECTOR_NAMES = ('retinaface', 'hog')
# The revision of decoding and detection. Increment it whenever the same file would give different faces.
PREPROCESSING_REVISION = 4


class DetectedFace(NamedTuple):
    """One face in one frame."""

    frame: int
    rank: int  # 0 is the frame's largest face
    is_primary: bool  # at least half the area of the largest, so it counts towards the frame's score
    box: np.ndarray  # in the frame's pixels
    face: Face


class FaceDetector:
    """A thread-safe face detector. ``detector`` is 'retinaface' or 'hog'.

    With ``cropped``, each frame is a face crop. Without ``detect_secondary_faces``, only primary faces are detected,
    which is faster.
    """

    def __init__(
        self,
        detector: str,
        cropped: bool = False,
        landmark_model_path: Path | None = None,
        device: str = 'cpu',
        detect_secondary_faces: bool = True,
    ) -> None:
        if detector not in FACE_DETECTOR_NAMES:
            raise InputError(f"detector must be 'retinaface' or 'hog', not {detector!r}.")
        self.name, self.cropped, self.landmark_model_path, self.device = detector, cropped, landmark_model_path, device
        self.detect_secondary_faces = detect_secondary_faces
        self._backend: Callable[[np.ndarray], list[Detection]] | None = None
        self._load_lock = ForkSafeLock()

    def load(self) -> Callable[[np.ndarray], list[Detection]]:
        """Return the backend, loading it on first use. Call this early to report a missing model file early."""
        with self._load_lock:
            if self._backend is None and self.name == 'hog':
                from mmram.face_detection.hog import HogDetector

                self._backend = HogDetector()
            self._backend = self._backend or RetinaFace(self.device, self.detect_secondary_faces)
            return self._backend

    @cached_property
    def _landmark_predictor(self) -> LandmarkPredictor:
        from mmram.face_detection.landmarks import LandmarkPredictor

        return LandmarkPredictor(self.landmark_model_path or model_files.fetch_landmark_model())

    def rotate_upright(self, face: Face) -> tuple[Face, int]:
        """Return the upright face and the number of quarter turns applied.

        HOG detects only upright faces, and an input that is already cropped is never rotated.
        """
        backend = None if self.cropped else self.load()
        return backend.rotate_upright(face) if isinstance(backend, RetinaFace) else (face, 0)

    def attach_size_hint(
        self, frame_source: FrameSource, frames: Iterable[Frame]
    ) -> Iterator[tuple[Frame, float | None]]:
        """Yield each frame with the size of the first frame's largest face, which speeds up detection in a video."""
        size_hint = None
        for index, frame in enumerate(frames):
            if (
                not index
                and len(frame_source) > 1
                and not self.cropped
                and isinstance(backend := self.load(), RetinaFace)
            ):
                size_hint = max(
                    (get_box_area(detection.box) ** 0.5 for detection in backend(frame.image)), default=None
                )
            yield frame, size_hint

    def __call__(self, frame: Frame, landmarks: bool = False, size_hint: float | None = None) -> list[DetectedFace]:
        """Return the frame's faces, largest first.

        With ``landmarks``, the largest face gets landmarks. ``size_hint`` is in pixels, from `attach_size_hint`.
        """
        landmark_points = frame.landmarks if landmarks else None
        needs_prediction = landmarks and landmark_points is None
        primary, secondary = (
            self._detect_faces(frame.image, size_hint) if needs_prediction or not self.cropped else ([], [])
        )
        if needs_prediction and primary:
            landmark_points = self._landmark_predictor(frame.image, primary[0])
        boxes = [get_image_box(frame.image)] if self.cropped else [detection.box for detection in primary + secondary]
        faces = [
            crop_with_context(Face(frame.image, box, None if rank else landmark_points))
            for rank, box in enumerate(boxes)
        ]
        return [
            DetectedFace(frame.number, rank, self.cropped or rank < len(primary), box, face)
            for rank, (box, face) in enumerate(zip(boxes, faces, strict=True))
        ]

    def _detect_faces(self, image: np.ndarray, size_hint: float | None) -> tuple[list[Detection], list[Detection]]:
        """Return the primary and the secondary detections."""
        backend = self.load()
        hinted_detections = (
            _sort_visible_faces(backend.detect_at_size(image, size_hint), image)
            if size_hint and isinstance(backend, RetinaFace)
            else []
        )
        all_detections = (
            _sort_visible_faces(backend(image), image) if self.detect_secondary_faces or not hinted_detections else []
        )
        detections = hinted_detections or all_detections
        primary = [
            detection for detection in detections if 2 * get_box_area(detection.box) >= get_box_area(detections[0].box)
        ]
        secondary = all_detections[len(primary) :]
        if hinted_detections:
            secondary = [
                detection
                for detection in all_detections
                if all(compute_iou(detection.box, other.box) <= IOU_THRESHOLD for other in primary)
            ]
        return primary, secondary if self.detect_secondary_faces else []


def _sort_visible_faces(faces: list[Detection], image: np.ndarray) -> list[Detection]:
    """Return the detections that have at least 2 x 2 pixels inside ``image``, largest first."""
    visible = (
        detection
        for detection in faces
        if (np.minimum(detection.box[2:], get_image_box(image)[2:]) - detection.box[:2].clip(0) >= 2).all()
    )
    return sorted(visible, key=lambda detection: -get_box_area(detection.box))
