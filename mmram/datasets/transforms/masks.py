"""The mask M of Texture Disturbance."""

import cv2
import numpy as np

_MASK_SIZE = 96  # a soft mask has no fine detail, so it is computed at this size and upscaled
_GRID = np.dstack(np.meshgrid(np.arange(_MASK_SIZE), np.arange(_MASK_SIZE))).astype(np.float32)


def create_soft_hull_mask(points: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return the elastically deformed, eroded and blurred convex hull of ``points``: (H, W) uint8, 255 inside."""
    height, width = shape[:2]
    points = (points + 0.5) * (_MASK_SIZE / width, _MASK_SIZE / height) - 0.5
    mask = cv2.fillConvexPoly(
        np.zeros((_MASK_SIZE, _MASK_SIZE), np.uint8), cv2.convexHull(points.round().astype(np.int32)), 255
    )
    extent = np.ptp(points, axis=0).min()

    field = rng.normal(0, 0.025 * extent, (6, 6, 2)).astype(np.float32)
    field = cv2.resize(field, (_MASK_SIZE, _MASK_SIZE), interpolation=cv2.INTER_CUBIC)
    mask = cv2.remap(mask, _GRID + field, None, cv2.INTER_LINEAR)

    erosion = 2 * round(rng.uniform(0.01, 0.08) * extent) + 1
    mask = cv2.erode(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (erosion, erosion)))
    mask = cv2.GaussianBlur(mask, (0, 0), max(rng.uniform(0.01, 0.05) * extent, 0.5))
    return cv2.resize(mask, (width, height), interpolation=cv2.INTER_LINEAR)
