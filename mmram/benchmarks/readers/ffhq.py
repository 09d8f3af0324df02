"""FFHQ: real photos only."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import REAL, Clip, Listing, Request
from mmram.benchmarks.protocols import PROTOCOLS
from mmram.benchmarks.readers.archives import TAR_SUFFIXES, list_archive_images
from mmram.benchmarks.readers.common import format_name_notes, get_relative_path, list_visible_entries
from mmram.errors import InputError
from mmram.media.sources import IMAGE_SUFFIXES, ClipSource, Still, find_media

TREE = """
ROOT/images1024x1024/00000/00000.png    else in-the-wild-images/, else thumbnails128x128/
or ROOT/00000.png, or tar or zip files of such photos in ROOT
or the official ROOT/zips/images1024x1024.zip, thumbnails128x128.zip or in-the-wild-images.zip
"""
# A download has up to three versions of each face. The first one present is taken.
_VERSIONS = {'images1024x1024': '', 'in-the-wild-images': 'wild', 'thumbnails128x128': 'thumbnails'}


@register_layout('ffhq', tree=TREE, default_split='test')
def read_ffhq(request: Request) -> Listing:
    directory = _find_version(request.root)
    clips: dict[int, Clip] = {}
    skipped_names = []
    for name, source in _list_photos(request.root, directory):
        if not re.fullmatch(r'[0-6]\d{4}', stem := PurePosixPath(name).stem):
            skipped_names.append(name)
            continue
        if (face_index := int(stem)) in clips:
            raise InputError(f'{clips[face_index].id} and {name} are the same face. Give one version of FFHQ as ROOT.')
        # The paper tests on the entire set. The publisher's own split has no test part.
        official_split = 'train' if face_index < PROTOCOLS['ffhq-train'].real else 'val'
        clips[face_index] = Clip(name, REAL, source, 'test' if request.split == 'test' else official_split)

    dataset, protocol = 'FFHQ', 'ffhq' if request.split in ('test', 'all') else f'ffhq-{request.split}'
    if version := _VERSIONS.get(directory.stem):
        dataset, protocol = f'{dataset}-{version}', f'{protocol}+{version}'
    return Listing(
        dataset,
        [*clips.values()],
        protocol,
        notes=format_name_notes('Skipped, not named 00000 to 69999', skipped_names),
    )


def _find_version(root: Path) -> Path:
    """Return the directory or official archive of the first available version, or else ``root``."""
    candidates = (
        candidate
        for name in _VERSIONS
        for candidate in (root / name, root / f'{name}.zip', root / 'zips' / f'{name}.zip')
    )
    return next((candidate for candidate in candidates if candidate.exists()), root)


def _list_photos(root: Path, version_path: Path) -> Iterator[tuple[str, ClipSource]]:
    unpacked = [] if version_path.is_file() else find_media(version_path, IMAGE_SUFFIXES)
    yield from ((get_relative_path(root, path), path) for path in unpacked)
    for archive in [] if unpacked else [version_path] if version_path.is_file() else list_visible_entries(version_path):
        if archive.name.endswith(('.zip', *TAR_SUFFIXES)):
            for name, member in list_archive_images(archive).items():
                yield get_relative_path(root, archive / name), (Still(0, member),)
