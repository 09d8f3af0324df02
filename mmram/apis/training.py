"""Trains a config."""

import copy
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from mmengine.config import Config

from mmram.apis.config import adapt_dataloader_config, serialize_store_configs
from mmram.detectors.loading import open_saved_model
from mmram.engine.model_description import inherit_inference_settings
from mmram.engine.runner import Runner, list_checkpoints
from mmram.engine.validation import add_validation, check_held_out
from mmram.errors import CorruptWeightsError, InputError
from mmram.models.checkpoint import read_checkpoint
from mmram.store import StoreConfig, open_stores
from mmram.utils.fileio import acquire_lock


def train(
    cfg: Config,
    stores: Sequence[StoreConfig] | None = None,
    val_stores: Sequence[StoreConfig] = (),
    start: str | Path | None = None,
) -> Path:
    """Train in ``cfg.work_dir``, and return the last checkpoint.

    Args:
        cfg: A config from `load_config`.
        stores: Face stores that override the config's training stores.
        val_stores: Held-out stores to evaluate after each epoch. Without deepfakes, disturbed views are the fakes.
        start: A saved model that provides the initial weights, named as in `load_detector`.
    """
    cfg = _prepare_config(cfg, stores, val_stores)
    _set_initial_model(cfg, start, val_stores)
    directory = Path(cfg.work_dir)
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if _is_first_rank(cfg):
            busy_message = f'Another training is running in {directory}. Wait for it, or choose another --work-dir.'
            stack.enter_context(acquire_lock(directory / '.train.lock', busy_message))
        _check_no_overwrite(cfg)
        runner = Runner.from_cfg(cfg)
        runner.train()
    return next(iter(list_checkpoints(directory)), runner.resumed_from or directory)


def build_runner(
    cfg: Config, stores: Sequence[StoreConfig] | None = None, val_stores: Sequence[StoreConfig] = ()
) -> Runner:
    """Return the runner that `train` would use, without locking or checking its work directory."""
    return Runner.from_cfg(_prepare_config(cfg, stores, val_stores))


def _prepare_config(cfg: Config, stores: Sequence[StoreConfig] | None, val_stores: Sequence[StoreConfig]) -> Config:
    """Return a copy of ``cfg`` with the stores set. Invalid data is rejected before any model or log is created."""
    cfg = copy.deepcopy(cfg)
    cfg.work_dir = str(Path(cfg.work_dir).expanduser())
    if stores is not None:
        cfg.train_dataloader.dataset.stores = serialize_store_configs(stores)
    open_stores(cfg.train_dataloader.dataset.stores)  # raises if one is missing
    if val_stores:
        add_validation(cfg, serialize_store_configs(val_stores))
    if (scaling := cfg.pop('auto_scale_lr', {})).get('enable'):
        # mmengine would multiply by the number of ranks, but batch_size is already global.
        cfg.optim_wrapper.optimizer.lr *= cfg.train_dataloader.batch_size / scaling['base_batch_size']
    for loader in filter(None, (cfg.train_dataloader, cfg.get('val_dataloader'))):
        adapt_dataloader_config(loader)
    return cfg


def _set_initial_model(cfg: Config, start: str | Path | None, val_stores: Sequence[StoreConfig]) -> None:
    """Set ``cfg.load_from`` to ``start``. A ``cfg.model`` without a type inherits the saved architecture."""
    inherits_model = 'type' not in cfg.model
    if (start := start or (cfg.get('load_from') if inherits_model else None)) is None:
        if inherits_model:
            raise InputError('The config has no model.type. Name a model to fine-tune, as in --from general.')
        return
    saved_model = open_saved_model(start)
    if val_stores:
        check_held_out(cfg.val_dataloader.dataset, set(saved_model.description.trained_on), f' by {start}')
    get_arguments = saved_model.architecture.get_arguments
    backbone, head, normalization = get_arguments('backbone'), get_arguments('head'), get_arguments('data_preprocessor')
    if inherits_model:
        backbone = {**cfg.model.get('backbone', {}), **backbone}
        backbone |= {'pretrained': False} if 'model_name' in backbone else {}
        model_options = {
            'backbone': backbone,
            'head': head,
            'img_size': saved_model.crop_rule.size,
            'data_preprocessor': normalization,
        }
        cfg.model = {'type': 'mmram.RAE', **model_options}
        inherit_inference_settings(cfg, saved_model.description)
    elif (saved_backbone := backbone.get('model_name')) != (config_backbone := cfg.model.backbone.get('model_name')):
        raise InputError(
            f'{start} is built on {saved_backbone}, but model.backbone.model_name is {config_backbone}. '
            'The config finetune fits any model.'
        )
    if not (cfg.get('resume') and (cfg.get('load_from') or list_checkpoints(cfg.work_dir))):
        cfg.resume, cfg.load_from = False, os.fspath(start)


def _is_first_rank(cfg: Config) -> bool:
    """Return whether this is rank 0, from the launcher's variables: the process group does not exist yet."""
    rank_variables = {'pytorch': 'RANK', 'slurm': 'SLURM_PROCID', 'mpi': 'OMPI_COMM_WORLD_RANK'}
    return os.environ.get(rank_variables.get(cfg.get('launcher'), ''), '0') == '0'


def _check_no_overwrite(cfg: Config) -> None:
    """Raise InputError unless the work directory has no checkpoint, or the run resumes from its newest readable one."""
    checkpoints = list_checkpoints(cfg.work_dir)
    if checkpoints and not cfg.get('resume'):
        raise InputError(
            f'{checkpoints[0]} would be lost. Continue that run with --resume, or choose another --work-dir.'
        )
    if not cfg.get('resume') or cfg.get('load_from') is None:
        return
    for path in checkpoints:
        if path.resolve() == Path(cfg.load_from).expanduser().resolve():
            return
        with suppress(CorruptWeightsError):
            read_checkpoint(path)
            raise InputError(f'{path} would be lost by resuming from {cfg.load_from}. Choose another --work-dir.')
