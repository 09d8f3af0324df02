"""Expansion of a caller's inputs, such as directories and path lists, into individual items."""

import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from mmram.errors import InputError, ReasonCode, UnreadableError
from mmram.media.sources import walk_directory
from mmram.utils.fileio import escape_path

Input = str | os.PathLike | bytes | bytearray | memoryview | IO[bytes] | np.ndarray | Image.Image


class InputItem(NamedTuple):
    name: str | None
    source: Path | bytes | IO[bytes] | np.ndarray | Image.Image | UnreadableError
    path: Path | None = None  # set for an input that was given as a path, also if ``source`` is an error


def is_single_input(inputs: object) -> bool:
    input_types = str | os.PathLike | bytes | bytearray | memoryview | np.ndarray | Image.Image | InputItem
    return isinstance(inputs, input_types) or hasattr(inputs, 'read')


def expand_inputs(inputs: Iterable[Input | InputItem]) -> Iterator[InputItem]:
    """Yield one item for each input, and for each entry below an input that is a directory."""
    for source in inputs:
        if isinstance(source, InputItem):
            yield source
        elif isinstance(source, str | os.PathLike):
            yield from _expand_path(source)
        elif isinstance(source, bytes | bytearray | memoryview):
            yield InputItem(None, bytes(source))
        elif is_single_input(source):
            name = getattr(source, 'filename' if isinstance(source, Image.Image) else 'name', None)
            yield InputItem(escape_path(name) if name and isinstance(name, str | Path) else None, source)
        else:
            type_name = type(source).__name__
            raise InputError(f'An input is a path, bytes, an open file, an array or a Pillow image, not {type_name}.')


def get_shard_index(name: str, shard_count: int) -> int:
    """Return the shard of an input. It depends on the name alone, so inputs that are added later move no other."""
    return zlib.crc32(name.encode()) % shard_count


def parse_path_list(content: bytes, origin: object) -> list[str]:
    """Return one path for each non-empty line. Surrounding spaces and quotes are stripped, unless that path exists."""
    if b'\0' in content:
        raise InputError(f'{origin} is not UTF-8 text with a path on each line. Save it as UTF-8.')
    lines = [os.fsdecode(line) for line in content.removeprefix(b'\xef\xbb\xbf').splitlines()]
    paths = [line if os.path.lexists(line) else line.strip().strip('"') for line in lines]
    if not any(paths):
        raise InputError(f'--list {origin} holds no path. Give a file or a pipe with one path on each line.')
    return list(filter(None, paths))


def _expand_path(source: str | os.PathLike) -> list[InputItem]:
    """Return one item for a file, and one for each entry below a directory."""
    if not os.fspath(source):  # Path('') is the working directory
        raise InputError('An input path is empty. Name a file or a directory.')
    root = Path(os.path.expanduser(source))  # noqa: PTH111  (Path's raises on '~draft.mp4')
    if not root.is_dir():
        return [InputItem(escape_path(root), root, root)]
    tree = walk_directory(root)
    errors = {
        directory: UnreadableError(f'this directory cannot be listed: {error.strerror}', ReasonCode.INACCESSIBLE)
        for directory, error in tree.errors.items()
    }
    if not (tree.files or errors):
        errors[root] = UnreadableError('there is no image or video in this directory', ReasonCode.NO_MEDIA)
    return [InputItem(escape_path(path), errors.get(path, path), path) for path in [*tree.files, *errors]]
