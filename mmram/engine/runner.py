"""A subclass of mmengine's runner that loads checkpoints safely and writes them atomically."""

import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from mmengine import runner
from mmengine.dist import master_only
from mmengine.model import MMDistributedDataParallel, is_model_wrapper
from torch import nn

from mmram.detectors.checkpoint_loader import load_as_checkpoint
from mmram.engine.acceleration import unwrap_model
from mmram.engine.hooks import DivergenceHook
from mmram.errors import CorruptWeightsError, InputError
from mmram.models.checkpoint import load_state_dict_strict, read_checkpoint
from mmram.registry import RUNNERS
from mmram.utils import compat
from mmram.utils.device import describe_device, select_device, translate_gpu_oom
from mmram.utils.fileio import atomic_write

_JOB_PORTS = range(20000, 32000)  # below Linux's ephemeral ports
_STEP_STRIDE = 4999  # far from the offsets of neighbouring jobs


def list_checkpoints(directory: str | Path) -> list[Path]:
    """Return the checkpoints in a work directory, newest first."""
    matches = ((re.fullmatch(r'(?:epoch|iter)_(\d+)\.pth', path.name), path) for path in Path(directory).glob('*.pth'))
    return [path for _, path in sorted(((int(match[1]), path) for match, path in matches if match), reverse=True)]


def get_job_port(launcher: str) -> int:
    """Return a rendezvous port for this Slurm job and step. mmengine's default, 29500, collides on a shared node."""
    step = int(os.environ.get('SLURM_STEP_ID', 0)) if launcher == 'slurm' else 0  # mpirun's ranks differ in their step
    return _JOB_PORTS[(int(os.environ['SLURM_JOB_ID']) + _STEP_STRIDE * step) % len(_JOB_PORTS)]


@RUNNERS.register_module()
class Runner(runner.Runner):
    """mmengine's runner with distributed training on CPUs, atomic checkpoints and restricted unpickling."""

    resumed_from: Path | None = None

    def setup_env(self, env_cfg: dict) -> None:
        compat.set_mmengine_device(select_device())
        if sys.platform != 'linux':  # elsewhere, a forked worker crashes or hangs
            env_cfg = {**env_cfg, 'mp_cfg': {**env_cfg.get('mp_cfg', {}), 'mp_start_method': 'spawn'}}
        # mmengine's init_dist requires an NVIDIA driver.
        if self.distributed and select_device() == 'cpu' and not torch.distributed.is_initialized():
            torch.distributed.init_process_group('gloo', **self._get_cpu_rendezvous_options())
        elif self.launcher in ('slurm', 'mpi') and 'SLURM_JOB_ID' in os.environ:
            os.environ.setdefault('MASTER_PORT', str(get_job_port(self.launcher)))
        super().setup_env(env_cfg)

    def _get_cpu_rendezvous_options(self) -> dict[str, Any]:
        """Return arguments of ``init_process_group``. Slurm's ranks use a FileStore in the shared work directory."""
        if self.launcher == 'pytorch':
            return {}  # torchrun sets the environment variables
        if self.launcher != 'slurm' or 'SLURM_STEP_ID' not in os.environ:
            raise InputError(f'--launcher {self.launcher} needs GPUs here. On CPUs, use torchrun or srun.')
        job, step, rank, world_size = (
            os.environ[f'SLURM_{name}'] for name in ('JOB_ID', 'STEP_ID', 'PROCID', 'NTASKS')
        )
        store = torch.distributed.FileStore(str(Path(self.work_dir, f'.ranks-{job}-{step}')), int(world_size))
        return {'store': store, 'rank': int(rank), 'world_size': int(world_size)}

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        """Return the model in DDP if training is distributed. mmengine would pass ``device_ids`` even on the CPU."""
        if self.distributed and select_device() == 'cpu' and not is_model_wrapper(model):
            find_unused = self.cfg.get('find_unused_parameters', False)
            return MMDistributedDataParallel(module=model, broadcast_buffers=False, find_unused_parameters=find_unused)
        return super().wrap_model(model_wrapper_cfg, model)

    def dump_config(self) -> None:
        """Do nothing. mmengine dumps the config on construction, so a test would overwrite the training's config."""

    def train(self) -> nn.Module:
        if not any(isinstance(hook, DivergenceHook) for hook in self.hooks):
            self.register_hook(DivergenceHook())
        self._print_device()
        with translate_gpu_oom(
            'Free it, or in the config set default_hooks.acceleration.recompute=True or a smaller '
            'train_dataloader.batch_size.'
        ):
            return super().train()

    def test(self) -> dict:
        self._print_device()
        with translate_gpu_oom('Free it, or in the config set a smaller test_dataloader.batch_size.'):
            return super().test()

    @master_only
    def _print_device(self) -> None:
        print(f'Running on {describe_device(select_device())}', file=sys.stderr)

    def load_or_resume(self) -> None:
        self._load_or_resume_latest()
        if isinstance(self._train_loop, runner.BaseLoop) and not self.rank:  # training will start
            config_name = Path(self.cfg.filename or f'{self.timestamp}.py').name
            with atomic_write(Path(self.work_dir, config_name)) as temporary_path:
                self.cfg.dump(temporary_path)

    def _load_or_resume_latest(self) -> None:
        """Resume from the newest readable checkpoint. After a kill, ``last_checkpoint`` may be stale."""
        if self._has_loaded or not self._resume or self._load_from is not None:
            super().load_or_resume()
            return
        last_error = None
        for path in list_checkpoints(self.work_dir):
            try:
                self.resume(str(path))
                return
            except CorruptWeightsError as error:
                self.logger.warning(f'{error} Trying the previous checkpoint.')
                last_error = error
        if last_error:
            raise last_error
        self.logger.info(f'{self.work_dir} has no checkpoint to resume from: starting at the beginning.')

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        """Resume from ``filename``. If ``max_iters`` has changed, replay this config's schedule up to its step."""
        if isinstance(self.param_schedulers, list):
            initial_groups = [
                {key: group[key] for key in group.keys() - {'params'}} for group in self.optim_wrapper.param_groups
            ]
        self._schedule_changed = False
        super().resume(filename, *args, **kwargs)
        self.resumed_from = Path(filename).expanduser()
        if self._schedule_changed:
            for group, settings in zip(self.optim_wrapper.param_groups, initial_groups, strict=True):
                group.update(settings)
            self._replay_schedule()
            self.logger.warning(
                f'The schedule now spans {self.max_epochs} epochs (lr={self.optim_wrapper.get_lr()["lr"][0]:.2g}).'
            )

    def _replay_schedule(self) -> None:
        self.message_hub.update_info_dict({'max_epochs': self.max_epochs, 'max_iters': self.max_iters})
        steps_per_epoch = len(self.train_dataloader)
        with warnings.catch_warnings(action='ignore'):  # torch warns if a scheduler steps before its optimizer
            for step in range(1, self.iter + 1):
                for scheduler in self.param_schedulers:
                    if not scheduler.by_epoch or step % steps_per_epoch == 0:
                        scheduler.step()

    def _check_resume_state(self, checkpoint: dict, filename: str) -> None:
        """Reject a checkpoint that this config cannot resume, and drop its schedulers if ``max_iters`` differs."""
        if not {'epoch', 'iter'} <= checkpoint['meta'].keys() or 'message_hub' not in checkpoint:
            raise InputError(f'{filename} has no training state. Start from it with --cfg-options load_from=FILE.')
        epoch, step = checkpoint['meta']['epoch'], checkpoint['meta']['iter']
        if step > self.max_iters:
            raise InputError(
                f"{filename} is at epoch {epoch}, step {step}: past this config's end. Raise train_cfg.max_epochs."
            )
        if isinstance(self.train_loop, runner.EpochBasedTrainLoop) and step != epoch * len(self.train_dataloader):
            raise InputError(
                f'{filename} had {step // max(epoch, 1)} steps per epoch, not {len(self.train_dataloader)}. '
                'Resume with the same data and batch size, or start from it with --cfg-options load_from=FILE.'
            )
        stored_max_iters = checkpoint['message_hub']['runtime_info'].get('max_iters', self.max_iters)
        if stored_max_iters != self.max_iters and isinstance(self.param_schedulers, list):
            self._schedule_changed = True
            checkpoint.pop('param_schedulers', None)

    def load_checkpoint(self, filename: str, *_: Any, **__: Any) -> dict:
        """Load and return a checkpoint. Loading is strict, unless it initializes a new training run."""
        path = Path(filename).expanduser()
        checkpoint = read_checkpoint(path) if path.is_file() or path.suffix == '.pth' else load_as_checkpoint(filename)
        checkpoint['meta'].pop('config', None)  # mmengine's resume would execute this text as Python
        if self._resume and isinstance(self._train_loop, runner.BaseLoop):
            self._check_resume_state(checkpoint, filename)
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        if isinstance(self._train_loop, runner.BaseLoop) and not self._resume:
            runner.load_state_dict(unwrap_model(self.model), checkpoint['state_dict'], logger=self.logger)
        else:
            load_state_dict_strict(unwrap_model(self.model), checkpoint['state_dict'], Path(filename))
        self._has_loaded = True
        self.logger.info(f'Loaded {filename}')
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        with atomic_write(Path(out_dir, filename)) as temporary_path:
            super().save_checkpoint(str(temporary_path.parent), temporary_path.name, *args, **kwargs)
