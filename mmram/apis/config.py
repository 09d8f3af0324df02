"""Loads a config, and adapts its data loaders to the machine."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

import mmram.registry  # noqa: F401  (lets configs inherit from 'mmram::')
from mmram.errors import InputError
from mmram.store import StoreConfig
from mmram.utils.compat import MIM_DIRECTORY
from mmram.utils.device import get_cpu_count, select_device
from mmram.utils.imports import add_cwd_to_sys_path

BUILTIN_CONFIG_DIRECTORY = (MIM_DIRECTORY / 'configs').resolve()


def list_builtin_configs() -> dict[str, Path]:
    """Return the path of each built-in config by name."""
    return {path.stem: path for path in sorted(BUILTIN_CONFIG_DIRECTORY.rglob('*.py')) if '_base_' not in path.parts}


def load_config(config: str | Path, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config file, or a built-in config by its name, and apply dotted ``options`` to it."""
    path = Path(config).expanduser()
    if not path.is_file():
        if str(config) not in (builtin_configs := list_builtin_configs()):
            raise InputError(f'There is no config {config}. Name a file, or one of: {", ".join(builtin_configs)}.')
        path = builtin_configs[str(config)]
    if path.suffix != '.py':
        raise InputError(f'{path} is not a config. Name a .py file first.')
    add_cwd_to_sys_path()  # for custom_imports
    try:
        cfg = Config.fromfile(path)
        cfg.merge_from_dict(dict(options or {}))
    except (SyntaxError, NameError, KeyError, TypeError, UnicodeError, AttributeError, IndexError) as error:
        raise InputError(f'The config {path} cannot be read: {error}') from None
    cfg.setdefault('work_dir', str(Path('work_dirs', path.stem)))
    return cfg


def adapt_dataloader_config(loader: dict[str, Any]) -> None:
    """Limit ``num_workers`` to the cores that the model leaves free, and pin memory only on a GPU. Edits ``loader``."""
    on_gpu = select_device() == 'cuda'
    cpus_per_rank = get_cpu_count() // int(os.environ.get('LOCAL_WORLD_SIZE', 1))
    loader['num_workers'] = min(loader.get('num_workers', 0), cpus_per_rank - 1 if on_gpu else cpus_per_rank // 4)
    if loader['num_workers'] <= 0:
        loader.update(num_workers=0, persistent_workers=False, prefetch_factor=None)
    loader['pin_memory'] = loader.get('pin_memory', True) and on_gpu


def serialize_store_configs(stores: Sequence[StoreConfig]) -> list:
    """Return ``stores`` with paths as strings, because the runner dumps its config as Python source."""
    return [str(store) if isinstance(store, str | Path) else {**store, 'path': str(store['path'])} for store in stores]
