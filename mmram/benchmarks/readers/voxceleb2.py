"""VoxCeleb2: real videos only. Its dev part is the train split."""

import re
from collections.abc import Iterator
from pathlib import Path

from mmram.benchmarks.layouts import register_layout, require_split
from mmram.benchmarks.listing import REAL, Clip, Listing, Request
from mmram.benchmarks.readers.common import get_relative_path, list_visible_entries
from mmram.errors import InputError
from mmram.media.sources import VIDEO_SUFFIXES, find_media
from mmram.utils.csv_io import read_csv_rows

TREE = """
ROOT/test/mp4/id00017/01dfn2spqyE/00001.mp4    or ROOT/mp4/...
ROOT/dev/mp4/id00012/21Uxsk56VDQ/00001.mp4
ROOT/vox2_meta.csv                             optional
"""
_SPLITS = {'dev': 'train', 'test': 'test'}


@register_layout('voxceleb2', tree=TREE, default_split='test')
def read_voxceleb2(request: Request) -> Listing:
    root = request.root
    split_by_speaker = _read_metadata(root / 'vox2_meta.csv') if (root / 'vox2_meta.csv').exists() else {}
    speakers = {
        directory: split_by_speaker.get(directory.name) or _infer_split(directory)
        for directory in _find_speaker_directories(root)
    }
    require_split(request, set(speakers.values()))
    clips = [
        Clip(get_relative_path(root, path), REAL, path, split)
        for directory, split in speakers.items()
        if request.includes(split=split)  # before the walk, since dev has a million files
        for path in find_media(directory, VIDEO_SUFFIXES)
    ]
    return Listing('VoxCeleb2', clips, f'voxceleb2-{request.split}')


def _find_speaker_directories(directory: Path, depth: int = 4) -> Iterator[Path]:
    for child in filter(Path.is_dir, list_visible_entries(directory)):
        if re.fullmatch(r'id\d{5}', child.name):
            yield child
        elif depth and child.name != 'aac':
            yield from _find_speaker_directories(child, depth - 1)


def _infer_split(speaker: Path) -> str:
    """Return 'train' for a speaker in dev/ or dev/mp4/. Any other speaker could belong to the test set."""
    part = speaker.parents[1] if speaker.parent.name == 'mp4' else speaker.parent
    return _SPLITS.get(part.name, 'test')


def _read_metadata(path: Path) -> dict[str, str]:
    splits = {}
    for line, row in read_csv_rows(path, ('voxceleb2 id', 'set')):
        if row['set'].lower() not in _SPLITS:
            raise InputError(f'{path}, line {line}: the set is {row["set"]!r}, not dev or test. Get the official file.')
        splits[row['voxceleb2 id']] = _SPLITS[row['set'].lower()]
    return splits
