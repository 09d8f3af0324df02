"""Boxes and the crop rule, shared by training, testing and prediction. A box is (left, top, right, bottom)."""

from typing import NamedTuple

import cv2
import numpy as np

CROP_MARGIN = 0.15  # the paper's value, as a fraction of the box on each side
CONTEXT_MARGIN = 0.3  # the margin that a face store keeps
MAX_CROP_SIZE = 448  # pixels of a stored crop: with a 15% margin, the face is still 1.6 times a 224-pixel input
IOU_THRESHOLD = 0.4  # two boxes with a higher IoU belong to the same face


class Detection(NamedTuple):
    box: np.ndarray
    keypoints: np.ndarray | None = None  # (5, 2): eyes, nose and mouth corners, if the detector provides them
    logit: float = 0  # the detector's confidence


class Face(NamedTuple):
    """A face with its context. The box and the landmarks are in the crop's pixels."""

    image: np.ndarray
    box: np.ndarray
    landmarks: np.ndarray | None = None


class CropRule(NamedTuple):
    """A model's preprocessing: the box with ``margin`` on each side, resized to ``size`` by `resize_square`."""

    size: int
    margin: float = CROP_MARGIN
    antialias: bool = False

    def __call__(self, face: Face) -> np.ndarray:
        return resize_square(crop_face(face, self.margin).image, self.size, self.antialias)


def get_box_area(box: np.ndarray) -> float:
    return float((box[2] - box[0]) * (box[3] - box[1]))


def compute_intersection_area(box: np.ndarray, other: np.ndarray) -> float:
    return float((np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2])).clip(0).prod())


def compute_iou(box: np.ndarray, other: np.ndarray) -> float:
    return compute_intersection_area(box, other) / (
        get_box_area(box) + get_box_area(other) - compute_intersection_area(box, other)
    )


def get_image_box(image: np.ndarray) -> np.ndarray:
    """Return the box that covers ``image``."""
    return np.array([0, 0, image.shape[1], image.shape[0]], np.float32)


def crop_face(face: Face, margin: float | np.ndarray) -> Face:
    """Return the face cropped to its box plus ``margin``, without padding.

    ``margin`` is a fraction of the box's size: one value, or four for left, top, right and bottom.
    """
    size = np.tile(face.box[2:] - face.box[:2], 2)
    window = (face.box + margin * size * (-1, -1, 1, 1)).round()
    left, top, right, bottom = window.clip(0, np.tile(get_image_box(face.image)[2:], 2)).astype(int)
    return _transform_face(face, face.image[top:bottom, left:right], np.array([left, top]), np.ones(2))


def crop_with_context(face: Face) -> Face:
    """Return the crop that a face store keeps: at native resolution, unless it exceeds `MAX_CROP_SIZE`."""
    face = limit_face_size(crop_face(face, CONTEXT_MARGIN), MAX_CROP_SIZE)
    return face._replace(image=face.image.copy())  # a view would keep the entire frame in memory


def rotate_face(face: Face, quarter_turns: int) -> Face:
    """Return the face rotated counterclockwise by ``quarter_turns``. A rotated face has no landmarks."""
    image, box = face.image, face.box
    for _ in range(quarter_turns):
        image, box = np.rot90(image), np.array([box[1], image.shape[1] - box[2], box[3], image.shape[1] - box[0]])
    return Face(np.ascontiguousarray(image), box) if quarter_turns else face


def limit_face_size(face: Face, max_size: float) -> Face:
    """Return the face, downscaled by area interpolation if its image's longer edge exceeds ``max_size`` pixels."""
    size = get_image_box(face.image)[2:]
    if size.max() <= max_size:
        return face
    target_size = (size * max_size / size.max()).round().clip(1).astype(int)
    return _transform_face(
        face, cv2.resize(face.image, target_size, interpolation=cv2.INTER_AREA), np.zeros(2), target_size / size
    )


def get_equivalent_size(image: np.ndarray) -> float:
    """Return the square root of the image's area, in pixels."""
    return get_box_area(get_image_box(image)) ** 0.5


def downscale_image(image: np.ndarray, max_size: float) -> np.ndarray:
    """Return ``image`` downscaled to an area of at most ``max_size`` squared."""
    return limit_face_size(
        Face(image, get_image_box(image)), max(image.shape[:2]) * max_size / get_equivalent_size(image)
    ).image


def resize_square(image: np.ndarray, size: int, antialias: bool = False) -> np.ndarray:
    """Return ``image`` resized to ``size`` x ``size``.

    Interpolation is bilinear. With ``antialias``, it is by area if both dimensions shrink, and bicubic otherwise.
    """
    if not antialias:
        interpolation = cv2.INTER_LINEAR
    else:
        interpolation = cv2.INTER_AREA if min(image.shape[:2]) > size else cv2.INTER_CUBIC
    return cv2.resize(image, (size, size), interpolation=interpolation)


def _transform_face(face: Face, image: np.ndarray, origin: np.ndarray, scale: np.ndarray) -> Face:
    def transform_points(points: np.ndarray) -> np.ndarray:
        return ((points.reshape(-1, 2) - origin) * scale).reshape(points.shape).astype(np.float32)

    return Face(image, transform_points(face.box), None if face.landmarks is None else transform_points(face.landmarks))
