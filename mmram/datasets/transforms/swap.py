"""Swap Disturbance, which is not in the paper: the inner face comes from another real face."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmram.datasets.transforms.augmenter import Augmenter
from mmram.datasets.transforms.masks import create_soft_hull_mask
from mmram.datasets.transforms.texture import blend_images
from mmram.datasets.transforms.warping import match_colors, sample_aligned_face, sample_log_uniform
from mmram.registry import TRANSFORMS

SWAP_AUGMENTATIONS = (
    dict(
        type='Downscale',
        scale_range=(0.25, 0.7),
        interpolation_pair=dict(downscale=cv2.INTER_AREA, upscale=cv2.INTER_CUBIC),
        p=0.5,
    ),
)


@TRANSFORMS.register_module()
class SwapDisturbance(BaseTransform):
    """Warps another source face onto this one, matches its colors, and blends it in. The target is the input image.

    Args:
        augmentations: albumentations configs for the donor face. Generators lose detail, so by default it may too.
        candidates: The donor is the face with the nearest pose among this many.
        reach: The range of the Gaussian sigma of color matching, as a fraction of the image size.
        strengths: The mask is multiplied by one of these when blending.
    """

    def __init__(
        self,
        augmentations: Sequence[Mapping[str, Any]] = SWAP_AUGMENTATIONS,
        candidates: int = 24,
        reach: tuple[float, float] = (0.03, 0.2),
        strengths: Sequence[float] = (0.5, 0.75, 1, 1, 1),
    ) -> None:
        self.augment = Augmenter(augmentations)
        self.candidates, self.reach, self.strengths = candidates, reach, strengths

    def transform(self, results: dict) -> dict:
        if results['kind'] != 'swap':
            return results
        rng, outer = results['rng'], results['img']
        inner = sample_aligned_face(results, self.candidates)
        mask = create_soft_hull_mask(results['landmarks'], outer.shape, rng)
        inner = match_colors(inner, outer, mask, sample_log_uniform(rng, self.reach))
        inner = self.augment(rng, image=inner)['image']
        disturbed = blend_images(inner, outer, mask * np.float32(rng.choice(self.strengths) / 255))
        return results | {'disturbed': disturbed, 'target': outer, 'mask': mask}
