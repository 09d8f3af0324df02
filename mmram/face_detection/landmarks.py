"""dlib's facial landmarks, as the 81 points that the paper uses."""

from pathlib import Path

import cv2
import dlib
import numpy as np

from mmram.errors import InputError
from mmram.face_detection.geometry import Detection, get_box_area

FOREHEAD_INDICES = (77, 75, 76, 68, 69, 70, 71, 80, 72, 73, 79, 74, 78)  # from left to right
_FOREHEAD_HEIGHT = 0.62  # above the temples, as a fraction of the chin's distance below them
_MAX_KEYPOINT_ERROR = 0.06  # as a fraction of the face's size, between dlib's points and the detector's


def _build_flip_indices() -> np.ndarray:
    # Each contour is ordered from left to right, so its reverse is its mirror image.
    contours = [
        range(17),
        range(17, 27),
        range(31, 36),
        (36, 37, 38, 39, 42, 43, 44, 45),
        (41, 40, 47, 46),
        range(48, 55),
        range(55, 60),
        range(60, 65),
        range(65, 68),
        FOREHEAD_INDICES,
    ]
    indices = np.arange(81)
    for contour in contours:
        indices[list(contour)] = list(contour)[::-1]
    return indices


FLIP_INDICES = _build_flip_indices()  # the landmark at the symmetric position; one on the midline mirrors itself


def add_forehead_landmarks(points: np.ndarray) -> np.ndarray:
    """Return (81, 2) landmarks: the 68 ``points``, and half an ellipse from temple to temple."""
    centre, half_width_vector = (points[0] + points[16]) / 2, (points[16] - points[0]) / 2
    up = np.array([half_width_vector[1], -half_width_vector[0]]) / np.linalg.norm(half_width_vector)
    height = _FOREHEAD_HEIGHT * abs((centre - points[8]) @ up)
    angles = np.linspace(np.pi, 0, len(FOREHEAD_INDICES) + 2)[1:-1, None]
    all_points = np.concatenate([points, np.empty((len(FOREHEAD_INDICES), 2), np.float32)])
    all_points[list(FOREHEAD_INDICES)] = centre + np.cos(angles) * half_width_vector + np.sin(angles) * height * up
    return all_points


class LandmarkPredictor:
    def __init__(self, path: Path) -> None:
        try:
            self._predictor = dlib.shape_predictor(str(path))
        except RuntimeError:
            raise InputError(f'{path} is not a dlib landmark model. Download it again, or remove it.') from None

    def __call__(self, image: np.ndarray, detection: Detection) -> np.ndarray | None:
        """Return (81, 2) landmarks, or None if they disagree with the detector's five keypoints."""
        box, keypoints, _ = detection
        size = np.sqrt(get_box_area(box))
        # The predictor was trained on squares around the inner face, and drifts when it starts from a taller box.
        centre = (
            box[:2] + (box[2:] - box[:2]) * (0.5, 0.57) if keypoints is None else keypoints[[0, 1, 3, 4]].mean(axis=0)
        )
        initial_box = dlib.rectangle(
            *np.concatenate([centre - 0.48 * size, centre + 0.48 * size]).round().astype(int).tolist()
        )
        shape = self._predictor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), initial_box)
        points = np.array([(point.x, point.y) for point in shape.parts()], np.float32)
        if keypoints is not None:
            predicted_keypoints = np.stack(
                [points[36:42].mean(axis=0), points[42:48].mean(axis=0), *points[[30, 48, 54]]]
            )
            if np.linalg.norm(predicted_keypoints - keypoints, axis=1).mean() > _MAX_KEYPOINT_ERROR * size:
                return None
        return points if len(points) == 81 else add_forehead_landmarks(points)
