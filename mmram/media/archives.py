"""Reads a file that may be a member of a zip or tar archive."""

import os
import tarfile
import threading
import zipfile
from pathlib import Path

from mmram.errors import ReasonCode, UnreadableError, was_raised_in
from mmram.media.sources import ArchiveMember

MAX_MEMBER_BYTES = 512 << 20  # an uncompressed 16-bit 8K frame has 190 MiB


class _ArchiveCache(threading.local):
    """Keeps each thread's last archive open: clips are ordered by archive, and opening one reads its entire index."""

    key: tuple[Path, int] | None = None
    archive: zipfile.ZipFile | tarfile.TarFile | None = None


_cache = _ArchiveCache()


def read_bytes(file: Path | ArchiveMember) -> bytes:
    """Return the content of a file or an archive member."""
    if isinstance(file, Path):
        return file.read_bytes()
    try:
        archive = _open_archive(file.archive)
        if isinstance(archive, zipfile.ZipFile):
            _check_member_size(file, archive.getinfo(file.name).file_size)
            return archive.read(file.name)
        member = archive.getmember(file.name)
        _check_member_size(file, member.size)
        if not member.isfile() or (content := archive.extractfile(member)) is None:
            raise UnreadableError(f'{file.name} is not a regular file', ReasonCode.INACCESSIBLE)
        return content.read()
    except OSError:
        raise
    except Exception as error:  # each compression method raises its own exception types
        if not was_raised_in(error, r'(zip|tar)file\.'):
            raise
        if isinstance(error, KeyError):
            raise UnreadableError(f'{file.archive.name} has no member {file.name}', ReasonCode.NOT_FOUND) from None
        if isinstance(error, RuntimeError):  # zipfile's error for encryption, and for an unknown compression method
            message = f'{file.archive.name} is not supported ({error})'
            raise UnreadableError(message, ReasonCode.UNSUPPORTED_FORMAT) from None
        raise UnreadableError(f'{file.archive.name} is truncated or corrupt ({error})') from None


def _open_archive(path: Path) -> zipfile.ZipFile | tarfile.TarFile:
    key = (path, os.getpid())  # a forked worker must not share its parent's file offset
    if _cache.archive is None or _cache.key != key:
        # WildDeepfake's .tar.gz files are plain tar: tarfile detects the compression from the content.
        _cache.archive = zipfile.ZipFile(path) if path.suffix.lower() == '.zip' else tarfile.TarFile.open(path)
        _cache.key = key
    return _cache.archive


def _check_member_size(member: ArchiveMember, size: int) -> None:
    if size > MAX_MEMBER_BYTES:
        message = f'too large: {member.name} is over the limit of {MAX_MEMBER_BYTES >> 20} MiB per member'
        raise UnreadableError(message, ReasonCode.LIMIT_EXCEEDED)
