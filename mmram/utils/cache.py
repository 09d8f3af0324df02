"""Locates the cache directory for downloads and converted graphs."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from mmram.errors import InputError


def get_cache_search_paths() -> list[Path]:
    """Return the directories to read from. The default one may be read-only, as in a container image."""
    return list(dict.fromkeys(filter(None, [_get_default_directory(), get_cache_directory()])))


def get_cache_directory() -> Path:
    """Return the directory to write to: the default one if it is writable, otherwise a private temporary one."""
    return default if (default := _get_default_directory()) and _is_writable(default) else _create_private_directory()


def redirect_library_caches() -> None:
    """Redirect the caches of yapf, which mmengine imports, matplotlib and the hub's client if home is unusable."""
    if (default := _get_default_directory()) is None:
        os.environ['XDG_CACHE_HOME'] = str(_create_private_directory())
        os.environ.setdefault('MPLCONFIGDIR', str(_create_private_directory() / 'matplotlib'))
    elif not (os.access(hub_cache := default.with_name('huggingface'), os.R_OK) or _is_writable(hub_cache)):
        os.environ.setdefault('HF_HOME', str(get_cache_directory() / 'huggingface'))


def _get_default_directory() -> Path | None:
    with suppress(RuntimeError):  # the user has no home directory
        return Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache').absolute() / 'mmram'
    return None


def _is_writable(directory: Path) -> bool:
    """Return whether ``directory`` is writable or can be created."""
    existing_path = next((path for path in (directory, *directory.parents) if os.access(path, os.F_OK)), directory)
    return os.access(existing_path, os.W_OK) and existing_path.is_dir()


def _create_private_directory() -> Path:
    uid = os.getuid() if hasattr(os, 'getuid') else 0  # on Windows, temporary files are private already
    (directory := Path(tempfile.gettempdir(), f'mmram-{uid}')).mkdir(0o700, exist_ok=True)
    if directory.lstat().st_uid != uid:  # its owner could plant a graph that gives any verdict
        raise InputError(f'{directory} belongs to another user. Set XDG_CACHE_HOME to a directory that you own.')
    return directory
