"""Disturbances beyond the paper that imitate generators: a region becomes blurrier, more average or more symmetric."""

from abc import abstractmethod
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmram.datasets.transforms.masks import create_soft_hull_mask
from mmram.datasets.transforms.texture import blend_images
from mmram.datasets.transforms.warping import match_colors, sample_aligned_face, sample_log_uniform, warp_to_landmarks
from mmram.errors import InputError
from mmram.face_detection.geometry import get_equivalent_size
from mmram.face_detection.landmarks import FLIP_INDICES
from mmram.registry import TRANSFORMS

_INNER_FACE = [*range(17, 27), *range(4, 13)]  # from the brows to the chin, without the temples
_AROUND_EYES = [0, 1, *range(15, 27), 30]  # the temples, the brows and the tip of the nose
_LOWER_FACE = [*range(2, 15), 30]  # the jaw, and the tip of the nose
_LIPS, _MOUTH, _LOWER_LIP, _CHIN = slice(48, 60), slice(48, 68), [*range(55, 60), 65, 66, 67], slice(5, 12)


class ResynthesisDisturbance(BaseTransform):
    """Blends a resynthesized copy of the face into one of its ``regions``. The target is the input image."""

    kind: str
    regions: tuple[str, ...]

    @abstractmethod
    def resynthesize(self, results: dict[str, Any], mask: np.ndarray) -> np.ndarray: ...

    def transform(self, results: dict) -> dict:
        if results['kind'] != self.kind:
            return results
        rng, image = results['rng'], results['img']
        mask = create_soft_hull_mask(
            _get_region_points(rng.choice(self.regions), results['landmarks'], rng), image.shape, rng
        )
        disturbed = blend_images(self.resynthesize(results, mask), image, mask / np.float32(255))
        return results | {'disturbed': disturbed, 'target': image, 'mask': mask}


@TRANSFORMS.register_module()
class MouthDisturbance(ResynthesisDisturbance):
    """Imitates lip-sync: the mouth is warped open or closed, may be mixed with another face's, and loses detail."""

    kind, regions = 'mouth', ('mouth',)

    def resynthesize(self, results: dict[str, Any], mask: np.ndarray) -> np.ndarray:
        rng, image = results['rng'], results['img']
        moved = _warp_mouth(image, results['landmarks'][:68], rng)
        if rng.random() < 0.5:
            return _reduce_resolution(moved, rng, scale_range=(0.3, 0.7), size_range=(48, 110))
        other = match_colors(sample_aligned_face(results), image, mask, sample_log_uniform(rng, (0.015, 0.1)))
        weight = rng.uniform(0.4, 1)
        return _reduce_resolution(
            cv2.addWeighted(other, weight, moved, 1 - weight, 0), rng, scale_range=(0.35, 0.9), size_range=(56, 140)
        )


@TRANSFORMS.register_module()
class ResolutionDisturbance(ResynthesisDisturbance):
    """Resamples a region through the low resolution at which a generator works."""

    kind, regions = 'resolution', ('face', 'inner', 'mouth')

    def resynthesize(self, results: dict[str, Any], mask: np.ndarray) -> np.ndarray:
        return _reduce_resolution(results['img'], results['rng'], scale_range=(0.25, 0.6), size_range=(40, 110))


@TRANSFORMS.register_module()
class AverageDisturbance(ResynthesisDisturbance):
    """Averages the face with two others, since generators also regress to the mean."""

    kind, regions = 'average', ('face', 'inner')

    def resynthesize(self, results: dict[str, Any], mask: np.ndarray) -> np.ndarray:
        rng, image = results['rng'], results['img']
        sigma = sample_log_uniform(rng, (0.03, 0.2))
        faces = [*(match_colors(sample_aligned_face(results), image, mask, sigma) for _ in range(2)), image]
        mean = np.average(faces, axis=0, weights=rng.dirichlet([2, 2, 1.5])).round().astype(np.uint8)
        return _reduce_resolution(mean, rng, scale_range=(0.3, 0.9)) if rng.random() < 0.6 else mean


@TRANSFORMS.register_module()
class MirrorDisturbance(ResynthesisDisturbance):
    """Averages the face with its mirror image at equal sharpness, since generated faces are more symmetric."""

    kind, regions = 'mirror', ('face',)

    def resynthesize(self, results: dict[str, Any], mask: np.ndarray) -> np.ndarray:
        image, landmarks = results['img'], results['landmarks']
        size = np.array(image.shape[1::-1])
        flipped = landmarks[FLIP_INDICES] * (-1, 1) + (size[0] - 1, 0)
        other = match_colors(
            warp_to_landmarks(cv2.flip(image, 1), flipped[:68], landmarks[:68], size, 1), image, mask, 0.08
        )
        return _match_sharpness(image, cv2.addWeighted(image, 0.5, other, 0.5, 0, dtype=cv2.CV_32F), mask)


@TRANSFORMS.register_module()
class DonorDisturbance(ResynthesisDisturbance):
    """Replaces the face with a generated one, matched in color and shading.

    Args:
        kind: The view type by which the sampler requests it, so that a pipeline can hold several.
        regions: One is sampled for each view: 'face', 'inner', 'eyes' or 'mouth'.
        sides: The donor is resampled through a size from this range, in pixels, like a swap network's output.
            Without a range it stays sharp, like a talking head.
    """

    def __init__(
        self,
        kind: str = 'donor',
        regions: tuple[str, ...] = ('face', 'inner'),
        sides: tuple[float, float] | None = None,
    ) -> None:
        self.kind, self.regions, self.sides = kind, regions, sides

    def resynthesize(self, results: dict[str, Any], mask: np.ndarray) -> np.ndarray:
        if not results['donors']:
            raise InputError("Donor Disturbance needs generated faces. Name their stores in the dataset's `generated`.")
        rng, image = results['rng'], results['img']
        donor = match_colors(
            sample_aligned_face(results, 48, 'donors'), image, mask, sample_log_uniform(rng, (0.015, 0.08))
        )
        return _reduce_resolution(donor, rng, scale_range=(0.5, 0.9), size_range=self.sides) if self.sides else donor


def _get_region_points(region: str, landmarks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if region != 'mouth':
        return landmarks[{'face': [*range(81)], 'inner': _INNER_FACE, 'eyes': _AROUND_EYES}[region]]
    center = landmarks[_MOUTH].mean(axis=0)
    offsets = [(landmarks[_LOWER_FACE] - center) * rng.uniform(0.6, 1.1), (landmarks[_LIPS] - center) * 1.4]
    return center + np.concatenate(offsets)


def _warp_mouth(image: np.ndarray, landmarks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    moved, width = landmarks.copy(), np.linalg.norm(landmarks[54] - landmarks[48])
    moved[_LOWER_LIP, 1] += rng.uniform(-0.05, 0.2) * width
    moved[_CHIN, 1] += rng.uniform(-0.04, 0.08) * width
    moved[_MOUTH, 0] += (landmarks[_MOUTH, 0] - landmarks[_MOUTH, 0].mean()) * rng.uniform(-0.15, 0.12)
    return warp_to_landmarks(image, landmarks, moved, np.array(image.shape[1::-1]), nonrigid_weight=1)


def _reduce_resolution(
    image: np.ndarray,
    rng: np.random.Generator,
    scale_range: tuple[float, float],
    size_range: tuple[float, float] | None = None,
) -> np.ndarray:
    """Downscale by a factor in ``scale_range``, to at most a size in ``size_range``, and upscale again."""
    scale = min(rng.uniform(*scale_range), rng.uniform(*size_range) / get_equivalent_size(image) if size_range else 1)
    small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, image.shape[1::-1], interpolation=int(rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC])))


def _match_sharpness(reference: np.ndarray, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the float32 ``image`` as uint8, with its detail under ``mask`` amplified towards the reference's."""
    for sigma in (0.02 * get_equivalent_size(image), 0.005 * get_equivalent_size(image)):
        reference_detail, detail = (
            x - cv2.GaussianBlur(x, (0, 0), sigma) for x in (reference.astype(np.float32), image)
        )
        gain = cv2.norm(reference_detail, mask=mask) / (cv2.norm(detail, mask=mask) + 1e-6)
        image = image + 0.8 * (min(gain, 1.6) - 1) * detail
    return image.round().clip(0, 255).astype(np.uint8)
