"""Workarounds for third-party libraries, each with its reason. Importing `mmram.registry` applies them."""

import importlib.util
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# OpenMMLab's tools read a package's configs and model index from this directory.
MIM_DIRECTORY = Path(__file__).parents[1] / '.mim'
if not (MIM_DIRECTORY / 'configs').is_dir():  # an editable install, from a clone without symbolic links
    MIM_DIRECTORY = MIM_DIRECTORY.parents[1]

_FULL_INSTALL_MODULES = {
    *('torch', 'torchvision', 'timm', 'mmcv', 'mmengine', 'mmpretrain', 'tensorboard'),
    *('albumentations', 'matplotlib', 'scipy', 'skimage', 'sklearn'),
}


def apply_patches() -> None:
    _suppress_mmpretrain_warnings()
    _find_packages_without_pkg_resources()
    _find_mmcv_without_find_loader()
    _allowlist_checkpoint_globals()
    _skip_mmpretrain_multimodal()
    _suppress_mmcv_warnings()
    _suppress_start_method_warning()
    _register_config_prefix()
    _register_model_index()
    _patch_inferencer_pipelines()


def set_mmengine_device(device: str) -> None:
    """Override mmengine's device, which may otherwise be Apple's MPS or a GPU for which torch has no kernels."""
    from mmengine.device import utils

    utils.DEVICE = device


@contextmanager
def suppress_log_warnings() -> Iterator[None]:
    """Disable log warnings around a call that warns about expected behavior."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def explain_import_error(error: ImportError) -> str | None:
    """Return a hint for a package of the full install or a system library of desktop OpenCV; otherwise None."""
    if isinstance(error, ModuleNotFoundError) and error.name in _FULL_INSTALL_MODULES:
        return (
            f'This needs {error.name}, which the scoring-only install lacks. Run `pip install .` in a clone of mmram, '
            'in a new environment. (To score with another model here, export it there with --runtime.)'
        )
    if not any(library in str(error) for library in ('libGL.so', 'libglib-2.0', 'libgthread', 'libxcb')):
        return None
    return (
        f'OpenCV cannot load ({error}). Install its libraries with `apt-get install libgl1 libglib2.0-0`, '
        'or use its server build: `pip install --force-reinstall --no-deps opencv-python-headless`.'
    )


def _find_packages_without_pkg_resources() -> None:
    """mmengine resolves ``_base_ = 'mmpretrain::...'`` with pkg_resources, which setuptools 82 removed."""
    import mmengine.config.config
    import mmengine.utils

    def get_installed_path(package: str) -> str:
        return str(Path(importlib.import_module(package).__file__ or '').parent)

    def is_installed(package: str) -> bool:
        return importlib.util.find_spec(package) is not None

    for module in (mmengine.config.config, mmengine.utils):
        vars(module).update(get_installed_path=get_installed_path, is_installed=is_installed)


def _find_mmcv_without_find_loader() -> None:
    """mmengine looks for mmcv's operators with ``pkgutil.find_loader``, which Python 3.14 removed."""
    from mmengine.utils.dl_utils import misc

    misc.pkgutil = SimpleNamespace(find_loader=importlib.util.find_spec)


def _allowlist_checkpoint_globals() -> None:
    """Allowlist only the log history of mmengine's checkpoints, which torch's restricted unpickler rejects."""
    import numpy as np
    import torch
    from mmengine.logging import HistoryBuffer

    def get_statistic(owner: object, name: str) -> Any:
        if owner is not HistoryBuffer or name not in ('min', 'max', 'mean', 'current'):
            raise TypeError(f'a checkpoint may not look up {name!r}')
        return getattr(HistoryBuffer, name)

    dtypes = {type(np.dtype(code)) for code in '?bBhHiIlLqQefd'}
    reconstructors = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    torch.serialization.add_safe_globals(
        [HistoryBuffer, (get_statistic, 'builtins.getattr'), np.ndarray, np.dtype, *dtypes, *reconstructors]  # type: ignore[list-item]
    )


def _skip_mmpretrain_multimodal() -> None:
    """Beside pycocotools, mmpretrain imports its multimodal models, which raise TypeError under transformers 5."""
    if 'mmpretrain.models' in sys.modules:
        return
    from mmpretrain.utils import dependency

    if dependency.satisfy_requirement('transformers>=5.0.0'):
        dependency.WITH_MULTIMODAL = False


def _register_config_prefix() -> None:
    """mmengine resolves ``_base_ = 'PACKAGE::...'`` for a fixed list of packages, and never for a top-level file."""
    from mmengine.config import Config

    original = Config._get_cfg_path

    def get_cfg_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if cfg_path.startswith('mmram::'):  # our configs name each type with its scope, so they need none
            return str(MIM_DIRECTORY / 'configs' / cfg_path.removeprefix('mmram::')), None
        return original(cfg_path, filename)

    Config._get_cfg_path = staticmethod(get_cfg_path)


def _register_model_index() -> None:
    """Register mmram's model index, since mmpretrain reads only its own."""
    from mmpretrain.apis import ModelHub

    if not ModelHub.has('rae_vitb_ffpp'):
        ModelHub.register_model_index(MIM_DIRECTORY / 'configs' / 'metafile.yml', config_prefix=MIM_DIRECTORY)


def _patch_inferencer_pipelines() -> None:
    """Make mmpretrain's inferencers use RAE's `pack_crop`. They use the test pipeline, but ours reads face stores."""
    from mmpretrain.apis import FeatureExtractor, ImageClassificationInferencer

    for inferencer_class in (FeatureExtractor, ImageClassificationInferencer):

        def init_pipeline(self: Any, cfg: Any, original: Any = inferencer_class._init_pipeline) -> Any:
            if not hasattr(self.model, 'pack_crop'):
                return original(self, cfg)
            dataset_config = (cfg.get('test_dataloader') or {}).get('dataset', {})
            return partial(self.model.pack_crop, antialias=dataset_config.get('antialias', False))

        inferencer_class._init_pipeline = init_pipeline


def _suppress_mmpretrain_warnings() -> None:
    """Suppress SyntaxWarnings for mmpretrain's regular expressions. After a uv install, they appear on first import."""
    warnings.filterwarnings('ignore', category=SyntaxWarning, module='.*mmpretrain')


def _suppress_mmcv_warnings() -> None:
    """mmcv-lite advises installing the full mmcv, for an operator that no classifier uses."""
    warnings.filterwarnings('ignore', 'Fail to import ``MultiScaleDeformableAttention``')


def _suppress_start_method_warning() -> None:
    """mmengine warns when it replaces Python 3.14's default start method, forkserver, with the config's."""
    warnings.filterwarnings('ignore', 'Multi-processing start method `.*` is different .* setting `forkserver`')
