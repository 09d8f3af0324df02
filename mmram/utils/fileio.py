"""File locks, atomic writes, hashing, and the escaping of paths for display."""

import hashlib
import itertools
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from mmram.errors import InputError

_STAGING_PREFIX = '.draft-'
_AMBIGUOUS_BACKSLASH = re.compile(rb'\\(?=x(?:[89a-f][0-9a-f]|5c))')


@contextmanager
def acquire_lock(lock_path: Path, error_message: str, timeout: float = 0) -> Iterator[None]:
    """Hold a file lock, or raise `InputError` after ``timeout`` seconds. A process that dies releases it."""
    from filelock import FileLock, Timeout

    while True:
        try:
            lock = FileLock(lock_path).acquire(timeout=timeout)
        except Timeout:
            raise InputError(error_message) from None
        with lock:
            if not lock_path.exists():  # the previous holder removed the file after this process had opened it
                continue
            try:
                yield
            finally:
                with suppress(OSError):
                    lock_path.unlink()
            return


def wait_for_lock(lock_path: Path) -> AbstractContextManager[None]:
    """Hold a file lock, waiting for it without a timeout."""
    return acquire_lock(lock_path, '', timeout=-1)


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory inside ``directory``. Those that killed processes left there are removed."""
    directory.mkdir(parents=True, exist_ok=True)
    for existing in directory.glob(f'{_STAGING_PREFIX}*/files'):  # a writer creates this only after it holds the lock
        with suppress(InputError, OSError), acquire_lock(existing.with_name('lock'), 'The writer is still running.'):
            shutil.rmtree(existing.parent)
    with (
        tempfile.TemporaryDirectory(
            prefix=_STAGING_PREFIX, dir=directory, ignore_cleanup_errors=True
        ) as temporary_path,
        acquire_lock(Path(temporary_path, 'lock'), f'{temporary_path} is in use.'),
    ):
        (files := Path(temporary_path, 'files')).mkdir()
        try:
            yield files
        finally:
            shutil.rmtree(files, ignore_errors=True)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, which replaces ``path`` if the block succeeds."""
    try:
        with create_staging_directory(path.parent) as directory:
            yield (temporary_path := directory / path.name)
            for file_path in temporary_path.iterdir() if temporary_path.is_dir() else [temporary_path]:
                with file_path.open('rb+') as file:
                    os.fsync(file.fileno())
            temporary_path.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, f'{escape_path(path)} cannot be saved: {error.strerror}') from None


def copy_to_backup(path: Path) -> Path:
    """Copy a file to the first unused path of NAME.1.SUFFIX, NAME.2.SUFFIX and so on, and return that path."""
    candidates = (path.with_stem(f'{path.stem}.{number}') for number in itertools.count(1))
    backup = next(candidate for candidate in candidates if not os.path.lexists(candidate))
    with atomic_write(backup) as temporary_path:
        shutil.copyfile(path, temporary_path)
        temporary_path.chmod(path.stat().st_mode | stat.S_IWUSR)  # a private file stays private
    return backup


def write_bytes(path: Path, content: bytes | bytearray) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + '\n')


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without its BOM."""
    try:
        return path.read_text(encoding='utf-8-sig')
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.') from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f'{path}, line {error.lineno}: not valid JSON ({error.msg}). Get the file again.') from None


def compute_sha256(path: Path) -> str:
    with path.open('rb') as file:
        return hashlib.file_digest(file, 'sha256').hexdigest()


def escape_path(path: str | Path) -> str:
    """Return a path as valid Unicode, in which bytes that are not UTF-8 become ``\\xNN``.

    Distinct paths give distinct text: a backslash that would read as the start of such an escape becomes ``\\x5c``.
    """
    encoded = os.fsencode(path)
    return (_AMBIGUOUS_BACKSLASH.sub(rb'\\x5c', encoded) if os.sep == '/' else encoded).decode(
        'utf-8', 'backslashreplace'
    )


def escape_control_characters(text: str) -> str:
    """Return text with line breaks and control characters escaped, so that it is safe to print on one line."""
    return ''.join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
