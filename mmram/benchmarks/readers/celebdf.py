"""Celeb-DF v1 and v2, and Celeb-DF++ (v3)."""

import re
from collections.abc import Collection
from pathlib import Path

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import CLASSES, FAKE, REAL, Clip, LayoutError, Listing, Request
from mmram.benchmarks.protocols import PROTOCOLS
from mmram.benchmarks.readers.common import (
    MISSING_FILES_NOTE,
    format_name_notes,
    get_relative_path,
    list_visible_entries,
)
from mmram.errors import InputError
from mmram.media.sources import VIDEO_SUFFIXES, find_media
from mmram.utils.fileio import read_text

TREE = """
ROOT/Celeb-real/id0_0000.mp4
ROOT/YouTube-real/00000.mp4
ROOT/Celeb-synthesis/id0_id1_0000.mp4    Celeb-DF++: Celeb-synthesis/FaceSwap/SimSwap/id0_id1_0000.mp4
ROOT/List_of_testing_videos.txt
"""
_TEST_LIST_NAME = 'List_of_testing_videos.txt'
_DIRECTORY_LABELS = {'celeb-real': REAL, 'youtube-real': REAL, 'celeb-synthesis': FAKE}
_DIGIT_LABELS = {'1': REAL, '0': FAKE}  # the opposite of every other dataset
_DATASET_NAMES = {'v1': 'CDFv1', 'v2': 'CDF', 'v3': 'CDF++'}


@register_layout('celebdf', tree=TREE, default_split='test')
def read_celebdf(request: Request) -> Listing:
    root = request.root
    videos = {
        get_relative_path(root, path): _DIRECTORY_LABELS[directory.name.lower()]
        for directory in list_visible_entries(root)
        if directory.name.lower() in _DIRECTORY_LABELS
        for path in find_media(directory, VIDEO_SUFFIXES)
    }
    if not videos:
        raise LayoutError(f'Found no Celeb-DF videos in {root}.')
    test_videos = _read_test_list(root / _TEST_LIST_NAME) if (root / _TEST_LIST_NAME).exists() else {}
    if not test_videos and request.split != 'all':
        raise LayoutError(
            f'{root / _TEST_LIST_NAME} is missing or empty. Get it from the download, or use --split all.'
        )

    # Without the list any video could be a test video, so none is trained on.
    clips = [
        Clip(
            name,
            label,
            root / name,
            'train' if test_videos and _normalize_path(name) not in test_videos else 'test',
            _get_method(name),
        )
        for name, label in videos.items()
    ]
    version = _infer_version(clips, test_videos)
    notes = []
    if request.includes(split='test'):
        notes += format_name_notes(
            MISSING_FILES_NOTE, (test_videos[key] for key in test_videos.keys() - map(_normalize_path, videos))
        )
    if test_videos and len(test_videos) != (official_count := sum(PROTOCOLS[f'celebdf-{version}-test'])):
        notes.append(
            f'{_TEST_LIST_NAME} names {len(test_videos):,} videos, where the official list has {official_count:,}.'
        )
    return Listing(_DATASET_NAMES[version], clips, f'celebdf-{version}-{request.split}', notes=notes)


def _read_test_list(path: Path) -> dict[str, str]:
    """Return the test videos by normalised path. The directory determines the label, and the digit must agree."""
    test_videos = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        match = re.fullmatch(r'([01])\s+(\S+)', line.strip())
        if not match or (label := _DIRECTORY_LABELS.get(_normalize_path(match[2]).partition('/')[0])) is None:
            raise InputError(
                f'{path}, line {line_number}: {line!r:.80} is not like "1 YouTube-real/00170.mp4". Correct it.'
            )
        if _DIGIT_LABELS[match[1]] != label:
            raise InputError(
                f'{path}, line {line_number}: {match[2]} is {CLASSES[label]} but marked {match[1]}. '
                'In this list 1 is real and 0 is fake. Get the official list.'
            )
        test_videos[_normalize_path(match[2])] = match[2]
    return test_videos


def _normalize_path(name: str) -> str:
    """Return the path without what differs between copies: case, separators, a videos/ level and one method's name."""
    parts = name.lower().replace('\\', '/').replace('/celeb-df/', '/celeb-df-v2/').split('/')
    return '/'.join(part for part in parts if part not in ('.', 'videos'))


def _get_method(name: str) -> str:
    match = re.match(r'Celeb-synthesis/(?:FaceSwap|FaceReenact|TalkingFace)/([^/]+)/', name, re.IGNORECASE)
    return '' if not match else 'Celeb-DF-v2' if match[1] == 'Celeb-DF' else match[1]


def _infer_version(clips: list[Clip], test_videos: Collection[str]) -> str:
    """Return 'v1', 'v2' or 'v3'. v1 and v2 use the same names, so only their sizes distinguish them."""
    if any(clip.method for clip in clips) or any(map(_get_method, test_videos)):
        return 'v3'
    size, protocol = (len(test_videos), 'celebdf-v1-test') if test_videos else (len(clips), 'celebdf-v1-all')
    return 'v1' if size == sum(PROTOCOLS[protocol]) else 'v2'
