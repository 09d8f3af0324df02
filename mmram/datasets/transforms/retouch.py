"""Simulated beauty filters: skin smoothing and make-up. They are harmless edits, so they do not change a label."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmram.datasets.transforms.shared_augmentation import map_views
from mmram.datasets.transforms.texture import blend_images
from mmram.registry import TRANSFORMS

_JAW, _OUTER_LIPS, _INNER_LIPS = slice(0, 17), slice(48, 60), slice(60, 68)
# The brows, the nostrils, the eyes and the lips, which most filters keep sharp.
_FEATURES = (slice(17, 22), slice(22, 27), slice(31, 36), slice(36, 42), slice(42, 48), _OUTER_LIPS)
_CHEEKS, _EYELIDS = ([2, 31, 41], [14, 35, 46]), ([19, 37, 38], [24, 43, 44])
_BLUSH_GAINS = (1.08, 0.85, 0.88)


@TRANSFORMS.register_module()
class SharedRetouch(BaseTransform):
    """Applies the same beauty filter to every view with probability ``prob``. It skips a face without landmarks."""

    def __init__(self, prob: float = 0.2) -> None:
        self.prob = prob

    def transform(self, results: dict) -> dict:
        rng, box, landmarks = results['rng'], results['box'], results['landmarks']
        is_applied, seed = rng.random() < self.prob, rng.integers(1 << 62)
        if not is_applied or landmarks is None:
            return results
        return map_views(results, lambda view: retouch_face(view, box, landmarks, np.random.default_rng(seed)))


def retouch_face(image: np.ndarray, box: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (H, W, 3) RGB ``image`` with smoothed skin and random foundation, blush, eye shadow and lipstick."""
    face_width = float(np.ptp(landmarks[_JAW, 0])) + 1
    skin = _create_skin_mask(image, box, landmarks, face_width, rng)
    image = _smooth_skin(image, skin, face_width, rng)
    for regions, radius, gains in ((_CHEEKS, 0.09, _BLUSH_GAINS), (_EYELIDS, 0.055, rng.uniform(0.5, 0.95, 3))):
        centers = (landmarks[region].mean(axis=0) for region in regions)
        spots = _fill_ellipses(image, centers, np.array([1.4, 0.8]) * radius * face_width)
        image = _apply_tint(image, _blur_mask(spots, radius * face_width / 2), gains, 0.35, rng)
    lips = (_fill_hull(image, landmarks[_OUTER_LIPS]) - _fill_hull(image, landmarks[_INNER_LIPS])).clip(0, 1)
    lipstick_gains = rng.uniform((0.9, 0.5, 0.6), (1.2, 0.9, 1))
    return _apply_tint(image, _blur_mask(lips, 0.008 * face_width), lipstick_gains, 0.5, rng)


def _create_skin_mask(
    image: np.ndarray, box: np.ndarray, landmarks: np.ndarray, face_width: float, rng: np.random.Generator
) -> np.ndarray:
    """Return an (H, W) float32 mask that is 1 on the skin."""
    mask = _fill_hull(image, landmarks)
    if rng.random() < 0.3:  # filters without a face mesh use an ellipse
        start, end = box.reshape(2, 2)
        mask = _fill_ellipses(image, [(start + end) / 2], (end - start) * rng.uniform(0.45, 0.6))
    if rng.random() < 0.8:
        features = np.max([_fill_hull(image, landmarks[feature]) for feature in _FEATURES], axis=0)
        kernel_size = 1 + 2 * round(face_width * rng.uniform(0.01, 0.04))
        mask *= 1 - cv2.dilate(features, np.ones((kernel_size, kernel_size), np.uint8))
    return _blur_mask(mask, face_width * rng.uniform(0.008, 0.05))


def _smooth_skin(image: np.ndarray, skin: np.ndarray, face_width: float, rng: np.random.Generator) -> np.ndarray:
    smoothed, sigma_color, sigma_space = image, rng.uniform(15, 55), face_width * rng.uniform(0.012, 0.035)
    for _ in range(rng.integers(1, 4)):
        smoothed = cv2.bilateralFilter(smoothed, min(2 * round(sigma_space) + 3, 9), sigma_color, sigma_space)
    tone = np.array(cv2.mean(image, (skin > 0.5).astype(np.uint8))[:3]) * rng.uniform(1, 1.15) + rng.normal(0, 3, 3)
    foundation_weight = rng.uniform(0, 0.35) * (rng.random() < 0.6)
    smoothed = (smoothed * (1 - foundation_weight) + tone * foundation_weight).clip(0, 255).astype(np.uint8)
    return blend_images(smoothed, image, skin * np.float32(rng.uniform(0.5, 1)))


def _apply_tint(
    image: np.ndarray, mask: np.ndarray, gains: Sequence[float] | np.ndarray, prob: float, rng: np.random.Generator
) -> np.ndarray:
    """With probability ``prob``, multiply the RGB channels by ``gains`` under ``mask``, at a random opacity."""
    if rng.random() >= prob:
        return image
    tinted = (image * np.asarray(gains)).clip(0, 255).astype(np.uint8)
    return blend_images(tinted, image, mask * np.float32(rng.uniform(0.3, 1)))


def _fill_hull(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.fillConvexPoly(np.zeros(image.shape[:2], np.float32), cv2.convexHull(points.round().astype(np.int32)), 1)


def _fill_ellipses(image: np.ndarray, centers: Iterable[np.ndarray], radii: np.ndarray) -> np.ndarray:
    mask = np.zeros(image.shape[:2], np.float32)
    for center in centers:
        cv2.ellipse(mask, center.astype(int), radii.astype(int), 0, 0, 360, 1, cv2.FILLED)
    return mask


def _blur_mask(mask: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(mask, (0, 0), sigma)
