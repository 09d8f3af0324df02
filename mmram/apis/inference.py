"""The inference API, which does not import torch."""

from mmram.inference.calibration import calibrate
from mmram.inference.inferencer import DeepfakeInferencer

__all__ = ['DeepfakeInferencer', 'calibrate']
