"""Face Disturbance (section 3.1 of the paper), and the augmentation that its views share.

A transform reads ``img`` (RGB), ``box``, ``landmarks``, ``side`` (the size of the paper's crop in pixels), ``kind``
(the requested view type), the face pools ``sources`` (real) and ``donors`` (generated), and ``rng``, its only source
of randomness. The disturbance of that type adds ``disturbed``, ``target`` and ``mask``; ``img`` stays the real view.
"""

from mmram.datasets.transforms.compression import SharedCompression
from mmram.datasets.transforms.resynthesis import (
    AverageDisturbance,
    DonorDisturbance,
    MirrorDisturbance,
    MouthDisturbance,
    ResolutionDisturbance,
)
from mmram.datasets.transforms.retouch import SharedRetouch
from mmram.datasets.transforms.shared_augmentation import RandomMargin, SharedAugmentation, SharedCaption
from mmram.datasets.transforms.structure import StructureDisturbance
from mmram.datasets.transforms.swap import SwapDisturbance
from mmram.datasets.transforms.texture import TextureDisturbance

__all__ = [
    'AverageDisturbance',
    'DonorDisturbance',
    'MirrorDisturbance',
    'MouthDisturbance',
    'RandomMargin',
    'ResolutionDisturbance',
    'SharedAugmentation',
    'SharedCaption',
    'SharedCompression',
    'SharedRetouch',
    'StructureDisturbance',
    'SwapDisturbance',
    'TextureDisturbance',
]
