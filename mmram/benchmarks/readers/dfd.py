"""DeepFakeDetection, which is downloaded into the FF++ root. It has no splits: every video is a test video."""

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import FAKE, REAL, Clip, LayoutError, Listing, Request
from mmram.benchmarks.readers.common import find_subdirectory, get_relative_path
from mmram.benchmarks.readers.ffpp import KAGGLE_DIRECTORY, find_clips, find_quality_directories, select_quality

TREE = """
ROOT/original_sequences/actors/c23/videos/01__meeting_serious.mp4    or raw, or c40
ROOT/manipulated_sequences/DeepFakeDetection/c23/videos/01_02__meeting_serious__YVGY8LOK.mp4
"""


@register_layout('dfd', tree=TREE, options=('quality',))
def read_dfd(request: Request) -> Listing:
    root = request.root
    directories = {
        REAL: find_quality_directories(root / 'original_sequences/actors'),
        FAKE: find_quality_directories(root / 'manipulated_sequences/DeepFakeDetection'),
    }
    if not any(directories.values()) and (find_subdirectory(root, KAGGLE_DIRECTORY) / 'DeepFakeDetection').is_dir():
        raise LayoutError(f"{root} is Kaggle's re-pack of FF++, which has no DFD reals. Get the official download.")
    quality = select_quality(request, [*directories.values()])
    clips = [
        Clip(get_relative_path(root, path), label, source, 'test')
        for label, by_quality in directories.items()
        for path, source in find_clips(by_quality.get(quality)).items()
    ]
    return Listing('DFD' if quality == 'c23' else f'DFD-{quality}', clips, f'dfd-{quality}')
