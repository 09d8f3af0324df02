"""Texture Disturbance: the inner face no longer matches its surroundings in color, brightness or sharpness."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmram.datasets.transforms.augmenter import Augmenter
from mmram.datasets.transforms.masks import create_soft_hull_mask
from mmram.registry import TRANSFORMS

_DOWNSCALE = {'downscale': cv2.INTER_NEAREST, 'upscale': cv2.INTER_LINEAR}
# The paper names these five. Their ranges follow the self-blended images that it builds on.
TEXTURE_AUGMENTATIONS = (
    dict(type='RGBShift', r_shift_limit=20, g_shift_limit=20, b_shift_limit=20, p=0.3),
    dict(type='HueSaturationValue', hue_shift_limit=0.3, sat_shift_limit=0.3, val_shift_limit=0.3, p=1),
    dict(type='RandomBrightnessContrast', brightness_limit=0.1, contrast_limit=0.1, p=1),
    dict(
        type='OneOf',
        transforms=[
            dict(type='Downscale', scale_range=(0.5, 0.5), interpolation_pair=_DOWNSCALE, p=0.25),
            dict(type='Downscale', scale_range=(0.25, 0.25), interpolation_pair=_DOWNSCALE, p=0.25),
            dict(type='Sharpen', alpha=(0.2, 0.5), lightness=(0.5, 1), p=0.5),
        ],
        p=1,
    ),
)


def blend_images(inner: np.ndarray, outer: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the blend of equation 1, for an (H, W) float32 mask between 0 and 1."""
    return cv2.blendLinear(inner, outer, mask, 1 - mask)


@TRANSFORMS.register_module()
class TextureDisturbance(BaseTransform):
    """Augments the inner or the outer copy of a face, and blends the two through its hull. The target is the outer.

    Args:
        augmentations: albumentations configs for the copy that changes.
        outer_is_real: The real view is the outer copy, for every view type. Half the real views are then
            filtered too, so that filtering does not leak the label.
        shift: The inner copy and its mask move by up to this fraction of the image size.
        scale: They also scale by up to this fraction.
        strengths: The mask is multiplied by one of these when blending.
    """

    def __init__(
        self,
        augmentations: Sequence[Mapping[str, Any]] = TEXTURE_AUGMENTATIONS,
        outer_is_real: bool = True,
        shift: float = 0,
        scale: float = 0,
        strengths: Sequence[float] = (1,),
    ) -> None:
        self.augment = Augmenter(augmentations)
        self.outer_is_real, self.shift, self.scale, self.strengths = outer_is_real, shift, scale, strengths

    def transform(self, results: dict) -> dict:
        rng, is_requested = results['rng'], results['kind'] == 'texture'
        inner = outer = results['img']
        if rng.random() < 0.5:
            if is_requested or self.outer_is_real:
                outer = self.augment(rng, image=outer)['image']
        elif is_requested:
            inner = self.augment(rng, image=inner)['image']
        if self.outer_is_real:
            results['img'] = outer
        if is_requested:
            mask = create_soft_hull_mask(results['landmarks'], outer.shape, rng)
            if self.shift or self.scale:
                inner, mask = self._apply_random_affine(inner, mask, rng)
            disturbed = blend_images(inner, outer, mask * np.float32(rng.choice(self.strengths) / 255))
            results.update(disturbed=disturbed, target=outer, mask=mask)
        return results

    def _apply_random_affine(
        self, image: np.ndarray, mask: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        size = np.array(mask.shape[::-1])
        zoom = 1 + rng.uniform(-self.scale, self.scale, 2)
        matrix = np.column_stack([np.diag(zoom), size * ((1 - zoom) / 2 + rng.uniform(-self.shift, self.shift, 2))])
        displaced = cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REFLECT_101)
        return displaced, cv2.warpAffine(mask, matrix, size)
