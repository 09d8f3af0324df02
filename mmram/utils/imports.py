"""Imports the modules that a user names."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from mmram.errors import InputError


def add_cwd_to_sys_path() -> None:
    """Append the working directory to ``sys.path``, which a console script does not do."""
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)


def import_user_module(name: str) -> ModuleType:
    add_cwd_to_sys_path()
    try:
        return import_module(name.removesuffix('.py'))
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise InputError(
            f'Cannot import {name!r}: {error}. Put it in the working directory or on PYTHONPATH.'
        ) from None
