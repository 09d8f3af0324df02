"""DeepfakeBench's preprocessed release: aligned face crops, listed by one JSON file for each set."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mmram.benchmarks.layouts import register_layout, require_split
from mmram.benchmarks.listing import FAKE, REAL, Clip, LayoutError, Listing, Request
from mmram.benchmarks.readers.common import (
    MISSING_FILES_NOTE,
    find_subdirectory,
    format_name_notes,
    get_relative_path,
    read_records,
    sort_frame_files,
)
from mmram.errors import InputError
from mmram.media.sources import Still

TREE = """
ROOT/Celeb-DF-v2/Celeb-real/frames/id0_0000/000.png      ROOT is datasets/rgb/, or the repository
ROOT/Celeb-DF-v2/Celeb-real/landmarks/id0_0000/000.npy
ROOT/dataset_json/Celeb-DF-v2.json                       or in preprocessing/dataset_json/, or in --metadata DIR
"""


class _SetInfo(NamedTuple):
    dataset: str
    directory: str
    protocol: str  # of the videos that it was made from; {} stands for the split


_FFPP_METHODS = {'FF-DF': 'Deepfakes', 'FF-F2F': 'Face2Face', 'FF-FS': 'FaceSwap', 'FF-NT': 'NeuralTextures'}
_SETS = {
    'FaceForensics++': _SetInfo('FF++', 'FaceForensics++', 'ffpp-c23-{}'),
    **{name: _SetInfo(name, 'FaceForensics++', f'ffpp-c23-{{}}:{method}') for name, method in _FFPP_METHODS.items()},
    'FaceShifter': _SetInfo('FaceShifter', 'FaceForensics++', 'ffpp-c23-{}:FaceShifter'),
    'DeepFakeDetection': _SetInfo('DFD', 'FaceForensics++', 'dfd-c23'),
    'Celeb-DF-v1': _SetInfo('CDFv1', 'Celeb-DF-v1', 'celebdf-v1-{}'),
    'Celeb-DF-v2': _SetInfo('CDF', 'Celeb-DF-v2', 'celebdf-v2-{}'),
    'DFDCP': _SetInfo('DFDCp', 'DFDCP', 'dfdcp-{}'),
    'DFDC': _SetInfo('DFDC', 'DFDC', 'dfdc-{}'),
    'UADFV': _SetInfo('UADFV', 'UADFV', 'uadfv'),
}
# Most of FF++'s fake labels lack the word "fake", so every label is spelled out: its class and its method.
_LABELS = {
    **{f'{name}_real': (REAL, '') for name in ('dfd', 'celebdfv1', 'celebdfv2', 'dfdcp', 'dfdc', 'uadfv')},
    **{f'{name}_fake': (FAKE, '') for name in ('dfd', 'celebdfv1', 'celebdfv2', 'dfdc', 'uadfv')},
    **{name.lower(): (FAKE, method) for name, method in _FFPP_METHODS.items()},
    'ff-real': (REAL, ''),
    'ff-fh': (FAKE, 'FaceShifter'),
    'ff-sh': (FAKE, 'FaceShifter'),
    'dfdcp_fakea': (FAKE, 'method_A'),
    'dfdcp_fakeb': (FAKE, 'method_B'),
}


class _VideoRecord(NamedTuple):
    name: str
    label: int
    method: str
    split: str
    frames: list[str]


@register_layout('deepfakebench', tree=TREE, options=('set', 'metadata'), default_split='test')
def read_deepfakebench(request: Request) -> Listing:
    index_path = _find_index(request)
    dataset, directory, protocol = _SETS[index_path.stem]
    rgb_directory = find_subdirectory(request.root, 'datasets/rgb', 'rgb')
    set_directory = (
        rgb_directory
        if rgb_directory.name == directory and not (rgb_directory / directory).is_dir()
        else rgb_directory / directory
    )
    videos = [*_read_index(index_path)]
    splits = {video.split for video in videos}
    require_split(request, splits)

    clips, faceless, missing, incomplete = [], [], [], []
    for video in videos:
        if not request.includes(split=video.split, label=video.label):
            continue
        listed = {set_directory / _strip_path_prefix(frame, directory, index_path) for frame in video.frames}
        found = sorted(filter(Path.is_file, listed))
        if not listed:
            faceless.append(video.name)
        elif not found:
            missing.append(video.name)
        else:
            frames = tuple(map(_attach_landmarks, sort_frame_files(found)))
            clips.append(
                Clip(get_relative_path(request.root, found[0].parent), video.label, frames, video.split, video.method)
            )
            if len(found) < len(listed):
                incomplete.append(video.name)

    notes = format_name_notes(MISSING_FILES_NOTE, missing) + format_name_notes(
        'Lacking some of their listed frames', incomplete
    )
    notes += format_name_notes('Skipped, as DeepfakeBench found no face', faceless)
    protocol = protocol.format('test' if splits == {'test'} else request.split)  # of DFDC, only test is released
    return Listing(f'{dataset}-DFB', clips, f'deepfakebench-{protocol}', cropped=True, notes=notes)


def _find_index(request: Request) -> Path:
    """Return the JSON file of the requested set, of the set that the root is named after, or of the only set."""
    root = request.root
    default_directories = [root, root / 'dataset_json', root.parent / 'dataset_json']
    default_directories += [directory / 'preprocessing/dataset_json' for directory in (root, *root.parents[:3])]
    search_directories = [request.metadata] if request.metadata else default_directories
    found = {
        name: path
        for directory in search_directories[::-1]
        for name in _SETS
        if (path := directory / f'{name}.json').is_file()
    }
    if not found:
        raise LayoutError(
            f"Found none of DeepfakeBench's JSON files in {search_directories[0]}. They are a separate download."
        )
    requested_name = request.set or (next(iter(found)) if len(found) == 1 else root.name)
    for name, path in found.items():
        if name.lower() == requested_name.lower().removesuffix('.json'):
            return path
    cause = f'Found no set {request.set!r}' if request.set else 'Found several sets'
    raise InputError(f'{cause}. Choose with --set from: {", ".join(found)}.')


def _read_index(path: Path) -> Iterator[_VideoRecord]:
    """Yield each video once. The release repeats test videos under train and val, so test takes precedence."""
    for label_name, splits in _require_mapping(read_records(path).get(path.stem), path, path.stem).items():
        if label_name.lower() not in _LABELS:
            raise InputError(f'{path}: {label_name!r} is not one of the labels of the release. Get the official file.')
        seen: set[str] = set()
        for split in ('test', 'val', 'train'):
            records = _require_mapping(
                _require_mapping(splits, path, label_name).get(split, {}), path, f'{label_name} {split}'
            )
            if 'frames' in records:  # DFDC's val is a single record, of a test video
                continue
            if _SETS[path.stem].directory == 'FaceForensics++':
                records = _require_mapping(records.get('c23') if records else {}, path, f'{label_name} {split} c23')
            for stem in sorted(records.keys() - seen):
                frames = _require_mapping(records[stem], path, stem).get('frames')
                if not isinstance(frames, list) or not all(isinstance(frame, str) for frame in frames):
                    raise InputError(f'{path}: {label_name} {stem} has no list of frames. Get the official file.')
                yield _VideoRecord(f'{label_name}/{stem}', *_LABELS[label_name.lower()], split, frames)
            seen.update(records)


def _require_mapping(content: Any, path: Path, location: str) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise InputError(f"{path} is not nested like DeepfakeBench's files, at {location!r}. Get the official file.")
    return content


def _strip_path_prefix(frame: str, directory: str, index_path: Path) -> PurePosixPath:
    """Return a frame's path relative to the set's directory. Copies of the index differ in separators and prefixes."""
    _, found, rest = f'/{frame}'.replace('\\', '/').rpartition(f'/{directory}/')
    if not found:
        raise InputError(
            f'{index_path}: the frame {frame} is not in a directory named {directory}. Get the official file.'
        )
    return PurePosixPath(rest.lstrip('/'))


def _attach_landmarks(still: Still) -> Still:
    assert isinstance(still.file, Path)
    video = still.file.parent
    landmark_path = video.parent.with_name('landmarks') / video.name / f'{still.file.stem}.npy'
    return replace(still, landmarks=landmark_path) if landmark_path.is_file() else still
