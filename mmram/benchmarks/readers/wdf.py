"""WildDeepfake, in its archives or unpacked. A clip is one face sequence, of which an archive contains several."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mmram.benchmarks.layouts import register_layout, require_split
from mmram.benchmarks.listing import CLASSES, Clip, Listing, Request
from mmram.benchmarks.readers.archives import TAR_SUFFIXES, list_archive_images
from mmram.benchmarks.readers.common import (
    find_subdirectory,
    format_name_notes,
    get_relative_path,
    list_visible_entries,
    sort_frame_files,
)
from mmram.media.sources import IMAGE_SUFFIXES, ArchiveMember, find_media

TREE = """
ROOT/fake_test/1.tar.gz              and real_test, fake_train, real_train
ROOT/fake_test/1/fake/12/345.png     if unpacked
"""


@register_layout('wdf', tree=TREE, default_split='test')
def read_wdf(request: Request) -> Listing:
    directories = {
        directory: (CLASSES.index(match[1]), match[2])
        for directory in list_visible_entries(find_subdirectory(request.root, 'deepfake_in_the_wild'))
        if (match := re.fullmatch(r'(real|fake)[_ ](train|test)', directory.name.lower()))
    }
    require_split(request, {split for _, split in directories.values()})
    clips, skipped_names = [], []
    for directory, (label, split) in directories.items():
        if not request.includes(split=split, label=label):
            continue
        sequences: dict[Path, list[Path | ArchiveMember]] = defaultdict(list)
        for sequence, frame in _iter_frames(directory):
            sequences[sequence].append(frame)
        clips += [
            Clip(get_relative_path(request.root, path), label, sort_frame_files(frames), split)
            for path, frames in sequences.items()
        ]
        used_names = {path.relative_to(directory).parts[0] for path in sequences}
        skipped_names += [
            get_relative_path(request.root, path)
            for path in list_visible_entries(directory)
            if _get_archive_name(path) not in used_names
        ]
    notes = format_name_notes('Skipped, with no face sequence', skipped_names)
    return Listing('WDF', clips, f'wdf-{request.split}', cropped=True, notes=notes)


def _iter_frames(directory: Path) -> Iterator[tuple[Path, Path | ArchiveMember]]:
    """Yield each frame with its directory after extraction. An archive that is already extracted is not opened."""
    seen = set()
    for path in list_visible_entries(directory):  # 1 sorts before 1.tar.gz
        if (archive_name := _get_archive_name(path)) in seen:
            continue
        if path.is_dir():
            frames: list[tuple[Path, Path | ArchiveMember]] = [
                (file.parent, file) for file in find_media(path, IMAGE_SUFFIXES)
            ]
        elif path.name.endswith(TAR_SUFFIXES):
            frames = [
                (
                    directory
                    / archive_name
                    / name.parent.relative_to(archive_name if name.parts[0] == archive_name else ''),
                    member,
                )
                for name, member in list_archive_images(path).items()
            ]
        else:
            continue
        if frames:
            seen.add(archive_name)
        yield from frames


def _get_archive_name(path: Path) -> str:
    return path.name if path.is_dir() else path.name.partition('.')[0]
