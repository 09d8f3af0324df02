"""The Deepfake Detection Challenge. Users name its directories freely, so the label files identify the splits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmram.benchmarks.layouts import register_layout, require_split
from mmram.benchmarks.listing import Clip, LayoutError, Listing, Request
from mmram.benchmarks.protocols import PROTOCOLS
from mmram.benchmarks.readers.common import (
    MISSING_FILES_NOTE,
    format_name_notes,
    get_relative_path,
    list_visible_entries,
    read_records,
)
from mmram.errors import InputError
from mmram.utils.csv_io import LABEL_VALUES, parse_label, read_csv_rows
from mmram.utils.fileio import read_text

TREE = """
ROOT/test/aalscayrfi.mp4, labels.csv or metadata.json    the videos may be in videos/
ROOT/validation/4000.mp4, labels.csv
ROOT/train/dfdc_train_part_0/noagmcpxfb.mp4, metadata.json
or any one of these directories as ROOT. Kaggle's test_videos/ has no labels, and is not the test set.
"""
_NON_PART_NAMES = ('videos', 'test_videos')  # the first lies inside a part, and Kaggle's never has labels
_SUBSET_PROTOCOL = 'dfdc-test-3215'


@register_layout('dfdc', tree=TREE, options=('subset',), default_split='test')
def read_dfdc(request: Request) -> Listing:
    root = request.root
    if request.subset and request.split != 'test':
        raise InputError(f'--subset selects from the test set. Remove either it or --split {request.split}.')
    directories = list(_walk_directories(root))
    parts = {directory: _read_part(directory) for directory in directories if _is_labelled(directory)}
    unlabelled_parts = [
        directory
        for directory in directories
        if directory not in parts and directory.name not in _NON_PART_NAMES and _list_videos(directory)
    ]
    if not parts:
        raise LayoutError(f'Found no labels.csv or metadata.json in {root}.')
    require_split(request, {split for split, _ in parts.values()})
    subset = _read_subset(request.subset) if request.subset else None

    clips: dict[str, Clip] = {}
    listed: set[str] = set()
    unlabelled, duplicates = [], []
    for directory, (split, labels) in parts.items():
        if not request.includes(split=split):
            continue
        listed.update(labels)
        for path in _list_videos(directory):
            stem = _normalize_name(path.name)
            if subset is not None and stem not in subset:
                continue
            if stem not in labels:
                unlabelled.append(get_relative_path(root, path))
            elif stem in clips:  # Kaggle's sample repeats videos of the train parts
                duplicates.append(get_relative_path(root, path))
            else:
                clips[stem] = Clip(get_relative_path(root, path), labels[stem], path, split)

    notes = format_name_notes('Skipped, with no label', unlabelled) + format_name_notes(
        'Skipped, as duplicates', duplicates
    )
    notes += format_name_notes(MISSING_FILES_NOTE, (listed if subset is None else listed & subset) - clips.keys())
    notes += format_name_notes(
        'Skipped, with neither labels.csv nor metadata.json',
        (get_relative_path(root, part) for part in unlabelled_parts),
    )
    if subset is None:
        return Listing('DFDC', [*clips.values()], f'dfdc-{request.split}', notes=notes)
    notes += format_name_notes(f'In {request.subset}, but not in the test set', subset - listed)
    if len(subset) != (official_count := sum(PROTOCOLS[_SUBSET_PROTOCOL])):
        notes.append(f"{request.subset} names {len(subset):,} videos, where LipForensics' list has {official_count:,}.")
    return Listing('DFDC-3215', [*clips.values()], _SUBSET_PROTOCOL, notes=notes)


def _walk_directories(directory: Path, depth: int = 3) -> Iterator[Path]:
    yield directory
    if depth:
        for child in filter(Path.is_dir, list_visible_entries(directory)):
            yield from _walk_directories(child, depth - 1)


def _is_labelled(directory: Path) -> bool:
    return (directory / 'labels.csv').is_file() or (directory / 'metadata.json').is_file()


def _list_videos(directory: Path) -> list[Path]:
    search_directories = filter(Path.is_dir, (directory, directory / 'videos'))
    return [
        path
        for candidate in search_directories
        for path in list_visible_entries(candidate)
        if path.suffix.lower() == '.mp4'
    ]


def _read_part(directory: Path) -> tuple[str, dict[str, int]]:
    """Return a directory's split, and its labels by file stem."""
    metadata, csv_path = directory / 'metadata.json', directory / 'labels.csv'
    records = read_records(metadata) if metadata.is_file() else {}
    labels = {_normalize_name(name): _parse_record_label(record, name, metadata) for name, record in records.items()}
    if csv_path.is_file():
        for line, row in read_csv_rows(csv_path, ('filename', 'label')):
            label = parse_label(row['label'], csv_path, line)
            if labels.setdefault(_normalize_name(row['filename']), label) != label:
                raise InputError(
                    f'{csv_path}, line {line}: {row["filename"]} has the other label in an earlier row or in '
                    'metadata.json. Get the official files, in which 1 is fake.'
                )
    if any('is_fake' not in record for record in records.values()):
        return 'train', labels
    return 'val' if labels and all(map(str.isdecimal, labels)) else 'test', labels


def _parse_record_label(record: dict[str, Any], name: str, path: Path) -> int:
    """Return a record's label. The test set's metadata.json has the key is_fake, and a train part's has label."""
    label = LABEL_VALUES.get(str(record.get('is_fake', record.get('label'))).lower())
    if label is None:
        raise InputError(f'{path}: {name} has neither is_fake (0, 1) nor label (REAL, FAKE). Get the official file.')
    return label


def _read_subset(path: Path) -> set[str]:
    if not path.is_file():
        raise InputError(f'--subset {path} is not a file. Give dfdc_all_vids.txt from the LipForensics repository.')
    stems = set()
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if stem := _normalize_name(line):
            if not stem.isalnum():
                raise InputError(
                    f'{path}, line {line_number}: {line!r:.80} is not a name like aalscayrfi. Give one name per line.'
                )
            stems.add(stem)
    return stems


def _normalize_name(name: str) -> str:
    return name.strip().lower().removesuffix('.mp4')
