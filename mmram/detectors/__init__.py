"""Saved detectors (description, weights and calibration), and the engines that run them."""

from mmram.detectors.description import TrackingThresholds
from mmram.detectors.loading import ENGINES, Detector, load_detector
from mmram.detectors.scorer import BatchScores, FunctionScorer, Scorer
from mmram.face_detection.geometry import CropRule

__all__ = [
    'ENGINES',
    'BatchScores',
    'CropRule',
    'Detector',
    'FunctionScorer',
    'Scorer',
    'TrackingThresholds',
    'load_detector',
]
