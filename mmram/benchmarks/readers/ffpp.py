"""FaceForensics++: the official tree, or Kaggle's flat re-pack of c23."""

from collections.abc import Sequence
from pathlib import Path

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import FAKE, REAL, SPLITS, Clip, LayoutError, Listing, Request
from mmram.benchmarks.protocols import FFPP_METHODS, QUALITIES, narrow_protocol
from mmram.benchmarks.readers.common import (
    MISSING_FILES_NOTE,
    find_subdirectory,
    format_name_notes,
    get_relative_path,
    list_frame_files,
    list_visible_entries,
    select_methods,
)
from mmram.errors import InputError
from mmram.media.sources import VIDEO_SUFFIXES, ClipSource, find_media
from mmram.utils.fileio import read_json

TREE = """
ROOT/original_sequences/youtube/c23/videos/000.mp4             or raw, or c40
ROOT/manipulated_sequences/Deepfakes/c23/videos/000_003.mp4    and Face2Face, FaceSwap, NeuralTextures
ROOT/splits/train.json, val.json, test.json                    or in ROOT, or in --metadata DIR
or Kaggle's ROOT/original/000.mp4 and ROOT/Deepfakes/000_003.mp4, with the same split files
"""
KAGGLE_DIRECTORY = 'FaceForensics++_C23'


@register_layout('ffpp', tree=TREE, options=('quality', 'methods', 'metadata'), default_split='test')
def read_ffpp(request: Request) -> Listing:
    root = request.root
    methods = select_methods(request.methods or FFPP_METHODS, (*FFPP_METHODS, 'FaceShifter'))
    directories = {
        method: _find_method_directories(root, method) for method in ('', *methods)
    }  # the reals have no method
    quality = select_quality(request, [*directories.values()])
    splits = _read_splits(request)

    clips, missing = [], []
    for method, by_quality in directories.items():
        label = FAKE if method else REAL
        if not request.includes(label=label):
            continue
        found = find_clips(by_quality.get(quality))
        for path, source in found.items():
            # A video in no split file could be a test video, so it is never trained on.
            if (split := splits[label].get(path.stem)) or request.split == 'all':
                clips.append(Clip(get_relative_path(root, path), label, source, split or 'test', method))
        listed = {stem for stem, split in splits[label].items() if request.includes(split=split)}
        missing += [f'{method or "youtube"}/{stem}' for stem in listed - {path.stem for path in found}]

    protocol = narrow_protocol(f'ffpp-{quality}-{request.split}', *(() if methods == FFPP_METHODS else methods))
    return Listing(
        'FF++' if quality == 'c23' else f'FF++-{quality}',
        clips,
        protocol,
        notes=format_name_notes(MISSING_FILES_NOTE, missing),
    )


def find_quality_directories(directory: Path) -> dict[str, Path]:
    """Return the clip directory of each quality. This excludes masks/, whose videos are named like the fakes."""
    # The publisher's frame extractor writes images/, and calls raw c0. videos/ takes precedence.
    names = {'c0': 'raw', **{quality: quality for quality in QUALITIES}}
    candidates = [
        (quality, directory / name / subdirectory)
        for subdirectory in ('images', 'videos')
        for name, quality in names.items()
    ]
    return {quality: path for quality, path in candidates if path.is_dir() and list_visible_entries(path)}


def select_quality(request: Request, directories: Sequence[dict[str, Path]]) -> str:
    """Return the requested quality, or else the only available one, or else c23."""
    available = [quality for quality in QUALITIES if any(quality in found for found in directories)]
    if not available:
        raise LayoutError(f'Found none of the expected video directories in {request.root}.')
    quality = request.quality or (available[0] if len(available) == 1 else 'c23')
    if quality not in available:
        raise InputError(f'{request.root} has no {quality} videos. Use --quality {" or --quality ".join(available)}.')
    return quality


def find_clips(directory: Path | None) -> dict[Path, ClipSource]:
    """Return the source of each video or frame directory, by path."""
    if directory is None:
        return {}
    if directory.name == 'images':
        return {
            path: frames
            for path in list_visible_entries(directory)
            if path.is_dir() and (frames := list_frame_files(path))
        }
    return {path: path for path in find_media(directory, VIDEO_SUFFIXES)}


def _find_method_directories(root: Path, method: str) -> dict[str, Path]:
    # An older download has no youtube/ level.
    official = (
        root / 'manipulated_sequences' / method if method else find_subdirectory(root / 'original_sequences', 'youtube')
    )
    flat = find_subdirectory(root, KAGGLE_DIRECTORY) / (method or 'original')
    return find_quality_directories(official) or ({'c23': flat} if flat.is_dir() else {})


def _read_splits(request: Request) -> dict[int, dict[str, str]]:
    """Return the split of each file stem, by label. A pair denotes two real videos, and a fake in each direction."""
    root, kaggle_directory = request.root, find_subdirectory(request.root, KAGGLE_DIRECTORY)
    search_directories = (
        [request.metadata]
        if request.metadata
        else [root, root / 'splits', kaggle_directory, kaggle_directory / 'splits']
    )
    paths = {
        split: path
        for directory in search_directories
        for split in SPLITS
        if (path := directory / f'{split}.json').is_file()
    }
    if request.split not in (*paths, 'all') or (request.metadata and not paths):
        raise LayoutError(
            f'Found no {"test" if request.split == "all" else request.split}.json in {search_directories[0]}. '
            'The download script does not fetch the split files: '
            'get them from dataset/splits/ in github.com/ondyari/FaceForensics. '
            'Without them, --split all takes every video, for testing only.'
        )
    splits: dict[int, dict[str, str]] = {REAL: {}, FAKE: {}}
    for split, path in paths.items():
        for first, second in _read_pairs(path):
            for target, source in ((first, second), (second, first)):
                if (other := splits[REAL].setdefault(target, split)) != split:
                    raise InputError(f'Video {target} is in both {paths[other]} and {path}. Get the official files.')
                splits[FAKE][f'{target}_{source}'] = split
    return splits


def _read_pairs(path: Path) -> list[list[str]]:
    pairs = read_json(path)
    if not isinstance(pairs, list) or not all(
        isinstance(pair, list) and [*map(type, pair)] == [str, str] for pair in pairs
    ):
        raise InputError(f'{path} is not a list of pairs such as ["953", "974"]. Get the official split file.')
    return pairs
