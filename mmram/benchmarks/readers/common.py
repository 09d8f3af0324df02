"""Helpers that readers share: locating files in a dataset, and reporting skipped ones."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any

from mmram.errors import InputError
from mmram.media.sources import IMAGE_SUFFIXES, ArchiveMember, Still, find_media, is_hidden_name
from mmram.utils.fileio import read_json

MISSING_FILES_NOTE = 'Listed, but not on disk'
_MAX_LISTED_NAMES = 5


def format_name_notes(description: str, names: Iterable[str]) -> list[str]:
    """Return one note with the count and the first few ``names``, or no note if there are none."""
    names = sorted(names)
    if not names:
        return []
    ellipsis = ', ...' if len(names) > _MAX_LISTED_NAMES else ''
    return [f'{description} ({len(names):,}): {", ".join(names[:_MAX_LISTED_NAMES])}{ellipsis}']


def get_relative_path(root: Path, path: Path) -> str:
    return path.relative_to(root).as_posix()


def find_subdirectory(root: Path, *names: str) -> Path:
    """Return the first existing subdirectory in ``names``, or else ``root``. Users often pass a dataset's parent."""
    return next((root / name for name in names if (root / name).is_dir()), root)


def list_visible_entries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not is_hidden_name(path.name))


def read_records(path: Path) -> dict[str, dict[str, Any]]:
    """Return a JSON object of objects, which is the metadata format of most datasets."""
    records = read_json(path)
    if not isinstance(records, dict) or not all(isinstance(record, dict) for record in records.values()):
        raise InputError(f'{path} is not a JSON object with a record for each name. Get the official file.')
    return records


def sort_frame_files(files: Iterable[Path | ArchiveMember]) -> tuple[Still, ...]:
    """Return a clip's frames in natural order. If all names are distinct numbers, they become the frame indices."""
    stems = {file: PurePath(file.name).stem for file in files}
    ordered = sorted(stems, key=lambda file: re.sub(r'\d+', lambda digits: digits[0].zfill(20), stems[file]))
    numbers = [int(stems[file]) for file in ordered if stems[file].isdecimal()]
    frames = numbers if len(set(numbers)) == len(ordered) else range(len(ordered))
    return tuple(map(Still, frames, ordered, strict=True))


def list_frame_files(directory: Path) -> tuple[Still, ...]:
    return sort_frame_files(path for path in find_media(directory, IMAGE_SUFFIXES) if path.parent == directory)


def select_methods(requested: Sequence[str], available: Sequence[str]) -> tuple[str, ...]:
    """Return the ``requested`` methods in the dataset's order and spelling."""
    requested_lowercase = [name.lower() for name in requested]
    if unknown := [name for name in requested if name.lower() not in map(str.lower, available)]:
        raise InputError(f'There is no method {unknown[0]!r} in this dataset. Choose from {", ".join(available)}.')
    return tuple(method for method in available if method.lower() in requested_lowercase)
