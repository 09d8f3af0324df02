"""Structure Disturbance: the surrounding texture is tiled over a few facial features."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmram.face_detection.geometry import get_image_box
from mmram.face_detection.landmarks import FLIP_INDICES
from mmram.registry import TRANSFORMS

_INPAINT_RADIUS = 3


def sample_landmarks(candidates: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """Return ``count`` landmark indices with no mirrored pair, so that the other side shows each masked feature."""
    selected: list[int] = []
    for index in rng.permutation(candidates).tolist():
        if len(selected) < count and FLIP_INDICES[index] not in selected:
            selected.append(index)
    return selected


@TRANSFORMS.register_module()
class StructureDisturbance(BaseTransform):
    """Fills circles around landmarks by the Fast Marching Method (Telea). The target is the input image.

    Args:
        circles: The minimum and the maximum number of circles.
        radius: The range of their radii, as a fraction of the size of the crop with a 15% margin.
    """

    def __init__(self, circles: tuple[int, int] = (2, 6), radius: tuple[float, float] = (1 / 16, 1 / 14)) -> None:
        self.circles, self.radius = circles, radius

    def transform(self, results: dict) -> dict:
        if results['kind'] != 'structure':
            return results
        rng, image, landmarks = results['rng'], results['img'], results['landmarks']
        visible = np.flatnonzero(((landmarks >= 0) & (landmarks < get_image_box(image)[2:])).all(axis=1))
        mask = np.zeros(image.shape[:2], np.uint8)
        for index in sample_landmarks(visible, rng.integers(*self.circles, endpoint=True), rng):
            radius = round(rng.uniform(*self.radius) * results['side'])
            cv2.circle(mask, landmarks[index].round().astype(int), radius, 255, cv2.FILLED)
        results.update(disturbed=cv2.inpaint(image, mask, _INPAINT_RADIUS, cv2.INPAINT_TELEA), target=image, mask=mask)
        return results
