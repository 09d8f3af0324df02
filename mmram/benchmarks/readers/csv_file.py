"""The csv layout: a user's list of files."""

import os
import unicodedata
from pathlib import Path

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import FAKE, SPLITS, Clip, LayoutError, Listing, Request
from mmram.benchmarks.readers.common import format_name_notes, list_frame_files
from mmram.errors import InputError
from mmram.utils.csv_io import parse_label, read_csv_rows

TREE = """
ROOT is a CSV file. Its paths are absolute, or relative to its directory:
path,label,split,method        split and method are optional
clips/a.mp4,real,train,
clips/b.mp4,fake,test,SimSwap
"""
_COLUMNS = {'path', 'label', 'split', 'method'}
_SPLIT_ALIASES = {'': '', 'training': 'train', 'valid': 'val', 'validation': 'val', 'testing': 'test'} | {
    split: split for split in SPLITS
}


@register_layout('csv', tree=TREE)
def read_csv(request: Request) -> Listing:
    csv_path = request.root
    if csv_path.is_dir():
        raise LayoutError(f'{csv_path} is a directory. Give the CSV file itself.')
    clips, missing = [], []
    line_by_path: dict[str, int] = {}
    columns: set[str] = set()
    for line, row in read_csv_rows(csv_path, ('path', 'label')):
        columns.update(row)
        clip, path = _parse_row(row, csv_path, line)
        if (first_line := line_by_path.setdefault(os.path.normpath(path), line)) != line:
            raise InputError(f'{csv_path}, line {line}: {clip.id} is on line {first_line} too. Keep one of the rows.')
        if not path.exists():
            missing.append(f'{clip.id} (line {line})')
        clips.append(clip)
    if clips and len(missing) == len(clips):
        raise LayoutError(
            f'None of the files in {csv_path} exists. {missing[0]} was resolved relative to {csv_path.parent}.'
        )

    notes = format_name_notes('Not on disk, so unreadable', missing) + format_name_notes(
        'Columns not used', columns - _COLUMNS - {''}
    )
    if 'split' in columns and request.split in SPLITS:
        # A blank cell must not inherit the requested split, or the row would be in training and test alike.
        notes += format_name_notes('Skipped, with a blank split', (clip.id for clip in clips if not clip.split))
        clips = [clip for clip in clips if clip.split]
    return Listing(csv_path.stem, clips, notes=notes)


def _parse_row(row: dict[str, str], csv_path: Path, line: int) -> tuple[Clip, Path]:
    name = row['path']
    if not name or '\0' in name:
        raise InputError(
            f'{csv_path}, line {line}: the path is {name!r}. Name a video, an image or a directory of frames.'
        )
    if not (csv_path.parent / name).exists():
        name = name.replace('\\', '/')  # as written on Windows
        # macOS treats the Unicode forms of an accented name as equal, and Linux does not.
        spellings = (name, unicodedata.normalize('NFC', name), unicodedata.normalize('NFD', name))
        name = next((spelling for spelling in spellings if (csv_path.parent / spelling).exists()), name)
    path = csv_path.parent / name
    label = parse_label(row['label'], csv_path, line)
    if (split := _SPLIT_ALIASES.get(row.get('split', '').lower())) is None:
        raise InputError(f'{csv_path}, line {line}: the split is {row["split"]!r}. Write train, val or test.')
    source = list_frame_files(path) if path.is_dir() else path
    if not source:
        raise InputError(
            f'{csv_path}, line {line}: the directory {name} contains no frames. Give each video a row of its own.'
        )
    return Clip(Path(name).as_posix(), label, source, split, row.get('method', '') if label == FAKE else ''), path
