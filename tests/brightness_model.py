"""A calibrated detector without weights, for which a dim face is altered and a red one is generated."""

import numpy as np
from helpers import make_small_face

from mmram.apis import DeepfakeInferencer
from mmram.detectors import CropRule, Scorer
from mmram.detectors.calibration_file import Calibration, NullDistribution, OutputParameters
from mmram.detectors.scorer import BatchScores


class BrightnessScorer(Scorer):
    crop_rule = CropRule(32)
    output_names = ('altered', 'generated')

    def __call__(self, faces):
        is_dim, is_red = faces.max(axis=(1, 2, 3)) < 150, faces[..., 2].max(axis=(1, 2)) == 0
        logits = np.where(np.stack([is_dim, is_red], axis=1), 5.0, -5.0)
        return BatchScores(1 / (1 + np.exp(-logits.max(axis=1))), logits=logits)


def create_inferencer(scorer=None):
    """Return an inferencer for `cropped=True`, whose threshold is a logit of 0."""
    inferencer = DeepfakeInferencer(scorer := scorer or BrightnessScorer(), detector='hog')
    outputs = [OutputParameters(logit_std=0.5, tail_scale=0.5, temporal_tail_scale=0.5)] * len(scorer.output_names)
    settings = dict(detector='hog', cropped=True, frames=32, fpr=0.05, confidence=0.95, output_parameters=outputs)
    distributions = [
        NullDistribution(media_type=media_type, statistics={'synthetic': [0.0] * 60}, **settings)
        for media_type in ('image', 'video')
    ]
    inferencer.calibration = Calibration(weights_sha256='', null_distributions=distributions)
    return inferencer


def create_face(finding=None, seed=0):
    """Return a (96, 96, 3) RGB face crop that `BrightnessScorer` flags as ``finding``, or not at all."""
    face = make_small_face(2 * seed)[0][:96]
    return {None: face, 'altered': face // 2, 'generated': face * np.uint8([1, 1, 0])}[finding]
