"""Named selections of the benchmarks, with their official sizes.

A protocol is a key of `PROTOCOLS`, which may be qualified in three ways:

- the methods or the class kept follow colons: ``ffpp-c23-test:Deepfakes:FaceSwap``, ``ffpp-c23-train:real``;
- deviations from the paper follow a plus: ``wdf-test+8-frames``;
- DeepfakeBench's crops of the same videos have a prefix: ``deepfakebench-celebdf-v2-test``.
"""

from typing import NamedTuple


class ClassCounts(NamedTuple):
    real: int
    fake: int


QUALITIES = ('raw', 'c23', 'c40')
FFPP_METHODS = ('Deepfakes', 'Face2Face', 'FaceSwap', 'NeuralTextures')
DFF_METHODS = ('text2img', 'inpainting', 'insight')

PROTOCOLS: dict[str, ClassCounts] = {
    **{
        f'ffpp-{quality}-{split}': ClassCounts(video_count, video_count * len(FFPP_METHODS))
        for quality in QUALITIES
        for split, video_count in {'train': 720, 'val': 140, 'test': 140, 'all': 1000}.items()
    },
    **{f'dfd-{quality}': ClassCounts(363, 3068) for quality in QUALITIES},
    'celebdf-v1-train': ClassCounts(370, 733),
    'celebdf-v1-test': ClassCounts(38, 62),
    'celebdf-v1-all': ClassCounts(408, 795),
    'celebdf-v2-train': ClassCounts(712, 5299),
    'celebdf-v2-test': ClassCounts(178, 340),
    'celebdf-v2-all': ClassCounts(890, 5639),
    'celebdf-v3-test': ClassCounts(178, 5240),
    'dfdc-train': ClassCounts(19154, 100000),
    'dfdc-val': ClassCounts(2000, 2000),
    'dfdc-test': ClassCounts(2500, 2500),
    'dfdc-test-3215': ClassCounts(1514, 1701),
    'dfdc-all': ClassCounts(23654, 104500),
    'dfdcp-train': ClassCounts(855, 3618),
    'dfdcp-test': ClassCounts(276, 501),
    'dfdcp-all': ClassCounts(1131, 4119),
    'wdf-train': ClassCounts(3409, 3099),
    'wdf-test': ClassCounts(396, 410),
    'wdf-all': ClassCounts(3805, 3509),
    'dff': ClassCounts(30000, 90000),
    'ffhq': ClassCounts(70000, 0),
    'ffhq-train': ClassCounts(60000, 0),
    'ffhq-val': ClassCounts(10000, 0),
    'voxceleb2-train': ClassCounts(1092009, 0),
    'voxceleb2-test': ClassCounts(36237, 0),
    'voxceleb2-all': ClassCounts(1128246, 0),
    'uadfv': ClassCounts(49, 49),
}


def get_expected_counts(protocol: str) -> ClassCounts | None:
    """Return the official clip counts of ``protocol``, or None if they are unknown."""
    name, *qualifiers = protocol.partition('+')[0].removeprefix('deepfakebench-').split(':')
    if name not in PROTOCOLS:
        return None
    real, fake = PROTOCOLS[name]
    if methods := set(qualifiers) - {'real', 'fake'}:
        fake = real * len(methods)  # in FF++ and DFF alike, a method has one fake for each real
    return ClassCounts(0 if 'fake' in qualifiers else real, 0 if 'real' in qualifiers else fake)


def narrow_protocol(protocol: str, *qualifiers: str) -> str:
    """Return ``protocol`` restricted to the methods or the class in ``qualifiers``."""
    name, plus, deviations = protocol.partition('+')
    return ':'.join((name, *qualifiers)) + plus + deviations
