"""Aligning a donor face to a target face, in geometry and in color."""

from typing import Any

import cv2
import numpy as np

from mmram.datasets.face_pool import FacePool

_GRID_SIZE = 24  # of the grid on which smooth fields are computed


def sample_aligned_face(results: dict[str, Any], candidates: int = 24, pool: str = 'sources') -> np.ndarray:
    """Return the best of ``candidates`` random faces of ``results[pool]``, warped onto the sample's landmarks."""
    rng, landmarks, sources = (results[key] for key in ('rng', 'landmarks', pool))
    image, _, points = sources[find_nearest_pose(landmarks, sources, candidates, rng)]
    return warp_to_landmarks(
        image, points[:68], landmarks[:68], np.array(results['img'].shape[1::-1]), rng.uniform(0.5, 1)
    )


def find_nearest_pose(landmarks: np.ndarray, sources: FacePool, candidates: int, rng: np.random.Generator) -> int:
    """Return the index of the face, among ``candidates`` random ones, with the nearest pose and expression."""
    indices = rng.integers(len(sources), size=candidates).tolist()
    shapes = np.stack([landmarks, *map(sources.read_landmarks, indices)])[:, :68] @ np.array([1, 1j])
    shapes -= shapes.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    return indices[np.abs(shapes[1:] @ shapes[0].conj()).argmax()]


def warp_to_landmarks(
    image: np.ndarray, points: np.ndarray, target_points: np.ndarray, size: np.ndarray, nonrigid_weight: float
) -> np.ndarray:
    """Return an image of ``size`` (width, height) in which ``points`` inner_mean moved towards ``target_points``.

    The warp is affine at a ``nonrigid_weight`` of 0, and follows each point at 1.
    """
    extent = np.ptp(target_points, axis=0).mean()
    if (scale := extent / np.ptp(points, axis=0).mean()) < 0.7:  # sampling would alias
        image, points = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), points * scale
    affine = np.linalg.lstsq(np.column_stack([target_points, np.ones(len(target_points))]), points, rcond=None)[0]

    def apply_affine(coordinates: np.ndarray) -> np.ndarray:
        return coordinates @ affine[:2] + affine[2]

    cells = (np.dstack(np.meshgrid(*[np.arange(_GRID_SIZE)] * 2)) + 0.5) * size / _GRID_SIZE - 0.5
    field = apply_affine(cells) + nonrigid_weight * _interpolate_shifts(
        points - apply_affine(target_points), target_points, cells, sigma=0.1 * extent
    )
    field = cv2.resize(field.astype(np.float32), size, interpolation=cv2.INTER_LINEAR)
    return cv2.remap(image, field, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)


def _interpolate_shifts(shifts: np.ndarray, points: np.ndarray, cells: np.ndarray, sigma: float) -> np.ndarray:
    """Return each cell's Gaussian-weighted mean of the points' shifts, which decays to 0 far from all points."""
    distances = np.abs((cells @ (1, 1j))[..., None] - points @ (1, 1j))
    weights = np.exp(-((distances / sigma) ** 2))
    return weights @ shifts / (weights.sum(axis=2, keepdims=True) + 0.01)


def match_colors(inner: np.ndarray, outer: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Return ``inner`` with the local mean color of ``outer`` under ``mask``. ``sigma`` is relative to the image."""
    small_inner, small_outer, weight = (
        np.atleast_3d(cv2.resize(image, (2 * _GRID_SIZE,) * 2, interpolation=cv2.INTER_LINEAR)).astype(np.float32) + 1
        for image in (inner, outer, mask)
    )
    inner_mean, outer_mean = (
        cv2.GaussianBlur((x + 8) * weight, (0, 0), 2 * _GRID_SIZE * sigma) for x in (small_inner, small_outer)
    )
    return cv2.multiply(inner, cv2.resize(outer_mean / inner_mean, mask.shape[::-1]), dtype=cv2.CV_8U)


def sample_log_uniform(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))
