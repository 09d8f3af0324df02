"""Datasets over face stores, the batch sampler, and Face Disturbance."""

import mmram.registry  # noqa: F401  (patches mmpretrain before it is imported)
from mmram.datasets.collate import collate_faces
from mmram.datasets.disturbed_faces import DisturbedFaces, SampleSpec
from mmram.datasets.face_crops import FaceCrops
from mmram.datasets.sampler import DisturbanceBatchSampler

__all__ = ['DisturbanceBatchSampler', 'DisturbedFaces', 'FaceCrops', 'SampleSpec', 'collate_faces']
