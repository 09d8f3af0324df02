"""The folder layout: a user's directory of videos and photos."""

import re
from functools import partial
from itertools import pairwise
from pathlib import Path

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import CLASSES, FAKE, SPLITS, Clip, LayoutError, Listing, Request
from mmram.benchmarks.readers.common import format_name_notes, get_relative_path
from mmram.errors import InputError
from mmram.media.sources import MEDIA_SUFFIXES, is_hidden_name, walk_directory

TREE = """
ROOT/real/...    videos and photos, at any depth
ROOT/fake/...    or ROOT/fake/METHOD/..., which names the method
or, with --label real or --label fake, any directory of videos and photos
"""
_CLASS_DIRECTORY_PATTERN = re.compile(
    r'(?:\d+[ ._-]*)?(real|fake)s?(?:[ ._-]*(?:videos?|images?|photos?|faces?|clips?|frames?))?'
)
_CLASS_WORDS = ({'real', 'reals', 'pristine'}, {'fake', 'fakes', 'deepfake', 'deepfakes', 'manipulated', 'synthesis'})


@register_layout('folder', tree=TREE)
def read_directory(request: Request) -> Listing:
    root = request.root
    files, notes = _list_media(root)
    labels = {name: _infer_label(root, name) for name in files}

    directory_labels = set(labels.values()) - {None}
    if directory_labels <= {request.label} and (ambiguous := _find_ambiguous_directory(labels, request.label)):
        raise InputError(
            f'The name of {root / ambiguous} suggests a class, but is ambiguous. Name the directories real and fake.'
        )
    if labels and not directory_labels and request.label is None:
        raise LayoutError(f'{root} has no media in a real/ or fake/ directory. Add --label real or --label fake.')
    if labels and not directory_labels and _parse_class_name(root.name) not in (None, request.label):
        raise InputError(
            f'The name of {root} contradicts --label. Use --label {CLASSES[1 - (request.label or 0)]}, or rename it.'
        )
    # Beside a directory of the other class, --label only selects: a loose file there could be of either class.
    if directory_labels <= {request.label}:
        labels = dict.fromkeys(labels, request.label)
    notes += format_name_notes(
        'Skipped, outside real/ and fake/', (name for name, label in labels.items() if label is None)
    )
    filtered_names = (name for name, label in labels.items() if not request.includes(label=label))
    notes += format_name_notes("Skipped by --label, in the other class's directory", filtered_names)

    clips = [
        Clip(name, label, files[name], method=_get_method(name)) for name, label in labels.items() if label is not None
    ]
    if len(splits := {part for clip in clips for part in clip.id.lower().split('/')[:-1]} & set(SPLITS)) > 1:
        notes.append(
            f'Directories named {" and ".join(sorted(splits))} are read as one set. Give one as ROOT to separate them.'
        )
    return Listing(root.name, clips, notes=notes)


def _list_media(root: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the media files by their path below ``root``, and notes that account for every other entry."""
    tree = walk_directory(root, is_hidden_name)
    broken_links = [path for path in tree.files if path.suffix.lower() not in MEDIA_SUFFIXES and not path.exists()]
    # Without an entire class, the listing would be another dataset.
    for directory, error in tree.errors.items():
        if directory == root or _parse_class_name(directory.name) is not None:
            raise error
    for path in broken_links:
        if _parse_class_name(path.name) is not None:
            raise InputError(f'{path} is a broken link to {path.readlink()}. Repair it, or remove it.')
    hidden = {path for path in tree.files if is_hidden_name(path.name)}
    media = [path for path in tree.files if path.suffix.lower() in MEDIA_SUFFIXES and path not in hidden]
    excluded = {
        'not a known video or image suffix': set(tree.files).difference(media, hidden, broken_links),
        'hidden or system files': hidden,
        'broken links': broken_links,
        'directories that cannot be listed': tree.errors,
        'links to directories that are listed under another path': tree.aliases,
    }
    notes = [
        line
        for cause, paths in excluded.items()
        for line in format_name_notes(f'Skipped, {cause}', map(partial(get_relative_path, root), paths))
    ]
    return {get_relative_path(root, path): path for path in media}, notes


def _get_method(name: str) -> str:
    """Return the name of the directory that follows fake/ in a relative path, or '' if there is none."""
    methods = (
        child
        for parent, child in pairwise(name.split('/')[:-1])
        if _parse_class_name(parent) == FAKE and _parse_class_name(child) is None and child.lower() not in SPLITS
    )
    return next(methods, '')


def _find_ambiguous_directory(labels: dict[str, int | None], label: int | None) -> str | None:
    """Return an unlabelled directory whose name contains a word for a class other than ``label``, or None."""
    conflicting_words = [words for class_label, words in enumerate(_CLASS_WORDS) if class_label != label]
    directories = {name.rpartition('/')[0] for name, inferred_label in labels.items() if inferred_label is None}
    return min(
        (
            directory
            for directory in directories
            if any(words & set(re.findall('[a-z]+', directory.lower())) for words in conflicting_words)
        ),
        default=None,
    )


def _parse_class_name(directory: str) -> int | None:
    """Return the label for a directory name such as real, Fakes, 0_real or fake-videos, or None."""
    match = _CLASS_DIRECTORY_PATTERN.fullmatch(directory.lower())
    return CLASSES.index(match[1]) if match else None


def _infer_label(root: Path, name: str) -> int | None:
    """Return the label that a file's parent directories below ``root`` imply, or None."""
    labels = list({_parse_class_name(directory) for directory in name.split('/')[:-1]} - {None})
    if len(labels) > 1:
        raise InputError(f'{root / name} is under both a real/ and a fake/ directory. Move it, or rename one of them.')
    return labels[0] if labels else None
