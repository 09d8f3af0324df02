"""Augmentations that the real view, the disturbed view and the target share, so that they leak no label."""

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmram.datasets.transforms.augmenter import Augmenter
from mmram.face_detection.geometry import MAX_CROP_SIZE, Face, crop_face, limit_face_size
from mmram.registry import TRANSFORMS

SHARED_AUGMENTATIONS = (
    dict(type='HorizontalFlip', p=0.5),
    dict(type='RGBShift', r_shift_limit=20, g_shift_limit=20, b_shift_limit=20, p=0.3),
    dict(type='RandomBrightnessContrast', brightness_limit=0.3, contrast_limit=0.3, p=0.3),
    dict(type='ImageCompression', quality_range=(40, 100), p=0.5),
)


def map_views(results: dict, function: Callable[[np.ndarray], np.ndarray]) -> dict:
    """Return ``results`` with ``function`` applied to each view. A target that is the real view is processed once."""
    real, mapped = results['img'], function(results['img'])
    keys = [key for key in ('img', 'disturbed', 'target') if key in results]
    return results | {key: mapped if results[key] is real else function(results[key]) for key in keys}


@TRANSFORMS.register_module()
class RandomMargin(BaseTransform):
    """Crops the face with a random margin on each side. It runs first, so that later steps process fewer pixels.

    Args:
        margin: Its range, as a fraction of the face's box.
        tighten: All four margins shrink together by up to this much, which may cut into the face.
        max_side: A larger crop is downscaled to this size in pixels, which makes every later step cheaper.
    """

    def __init__(
        self, margin: tuple[float, float] = (0.05, 0.25), tighten: float = 0, max_side: float = MAX_CROP_SIZE
    ) -> None:
        self.margin, self.tighten, self.max_side = margin, tighten, max_side

    def transform(self, results: dict) -> dict:
        face = Face(results['img'], results['box'], results['landmarks'])
        margins = results['rng'].uniform(*self.margin, 4)
        if self.tighten:
            margins -= results['rng'].uniform(0, self.tighten)
        cropped = crop_face(face, margins)
        image, box, landmarks = limit_face_size(cropped, self.max_side)
        size = results['side'] * image.shape[0] / cropped.image.shape[0]
        return results | {'img': np.ascontiguousarray(image), 'box': box, 'landmarks': landmarks, 'side': size}


@TRANSFORMS.register_module()
class SharedAugmentation(BaseTransform):
    """Applies the same albumentations transforms to every view and the mask. Landmarks are not transformed."""

    def __init__(self, augmentations: Sequence[Mapping[str, Any]] = SHARED_AUGMENTATIONS) -> None:
        self.augment = Augmenter(augmentations)

    def transform(self, results: dict) -> dict:
        real = results['img']
        others = [key for key in ('disturbed', 'target', 'mask') if key in results]
        views = self.augment(results['rng'], image=real, **{k: results[k] for k in others if results[k] is not real})
        return results | {'img': views['image']} | {key: views.get(key, views['image']) for key in others}


@TRANSFORMS.register_module()
class SharedCaption(BaseTransform):
    """Draws the same line of outlined text on every view with probability ``prob``, as re-shared media have."""

    def __init__(self, prob: float = 0.08) -> None:
        self.prob = prob

    def transform(self, results: dict) -> dict:
        rng = results['rng']
        if rng.random() >= self.prob:
            return results
        text = ''.join(rng.choice(list(string.ascii_uppercase), 12))
        left, baseline, font_size = rng.uniform((-0.4, 0.15, 1 / 400), (0.6, 1, 1 / 200))
        fill_level = 255 if rng.random() < 0.7 else 0

        def draw_caption(view: np.ndarray) -> np.ndarray:
            (height, width), view = view.shape[:2], view.copy()
            origin, font = (int(left * width), int(baseline * height)), (cv2.FONT_HERSHEY_DUPLEX, font_size * width)
            for stroke, level in ((3, 255 - fill_level), (1, fill_level)):
                cv2.putText(view, text, origin, *font, (level,) * 3, max(stroke * width // 150, 1), cv2.LINE_AA)
            return view

        return map_views(results, draw_caption)
