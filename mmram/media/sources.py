"""Describes where a clip is stored, and lists the media files of a directory."""

import heapq
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_IMAGE_SUFFIX_LIST = '.apng .avif .bmp .heic .heif .hif .jfif .jpe .jpeg .jpg .png .tif .tiff .webp'
_VIDEO_SUFFIX_LIST = (
    '.3gp .asf .avi .flv .gif .m2t .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv'
)
IMAGE_SUFFIXES, VIDEO_SUFFIXES = frozenset(_IMAGE_SUFFIX_LIST.split()), frozenset(_VIDEO_SUFFIX_LIST.split())
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


@dataclass(frozen=True, slots=True)
class ArchiveMember:
    """A file inside a zip or tar archive. It is read without extracting the archive."""

    archive: Path
    name: str


@dataclass(frozen=True, slots=True)
class Still:
    """One frame of a clip that is stored as an image sequence."""

    index: int
    file: Path | ArchiveMember
    landmarks: Path | None = None  # a .npy file of 81 points, if the dataset provides them


# A video or an image file, or a clip's frames in order.
ClipSource = Path | tuple[Still, ...]


class DirectoryTree(NamedTuple):
    """The entries of a directory, at any depth."""

    files: list[Path]  # every entry that is not a directory, broken links included, sorted by path
    errors: dict[Path, OSError]  # directories that could not be listed
    aliases: list[Path]  # further paths of directories that were listed under another path


def is_hidden_name(name: str) -> bool:
    """Return whether a name is hidden or is an operating system's metadata, such as .DS_Store or ._x.mp4."""
    return name.startswith('.') or name in ('__MACOSX', 'lost+found')


def walk_directory(root: Path, is_pruned: Callable[[str], bool] = lambda _: False) -> DirectoryTree:
    """List every entry below ``root``. An error in one subdirectory does not affect the others.

    Symbolic links are followed, and each directory is listed once, under its path with the fewest links. A subdirectory
    whose name satisfies ``is_pruned`` is not entered, and is returned among the files.
    """
    tree, visited, queue = DirectoryTree([], {}, []), set(), [(0, root)]
    while queue:
        link_count, directory = heapq.heappop(queue)
        try:
            status = directory.stat()
            # Some network file systems have no inode numbers.
            if (identity := (status.st_dev, status.st_ino or directory.resolve())) in visited:
                tree.aliases.append(directory)
                continue
            visited.add(identity)
            with os.scandir(directory) as entries:
                for entry in entries:
                    if _is_directory(entry) and not is_pruned(entry.name):
                        heapq.heappush(queue, (link_count + entry.is_symlink(), directory / entry.name))
                    else:
                        tree.files.append(directory / entry.name)
        except OSError as error:
            tree.errors[directory] = error
    tree.files.sort(key=lambda path: path.parts)
    return tree


def find_media(directory: Path, suffixes: frozenset[str] = MEDIA_SUFFIXES) -> list[Path]:
    """Return the visible files with these suffixes, at any depth. Raise `OSError` if a directory cannot be listed."""
    tree = walk_directory(directory, is_hidden_name)
    for error in tree.errors.values():
        raise error
    return [path for path in tree.files if path.suffix.lower() in suffixes and not is_hidden_name(path.name)]


def _is_directory(entry: os.DirEntry[str]) -> bool:
    """A link that cannot be resolved, as in a loop, counts as a file: opening it reports the cause."""
    try:
        return entry.is_dir()
    except OSError:
        return False
