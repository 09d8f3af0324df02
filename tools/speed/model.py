"""Benchmarks of training and inference, with random weights."""

import copy
import gc
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.optim import build_optim_wrapper

from mmram.apis.training import build_runner
from mmram.engine.acceleration import accelerate_model, use_explicit_attention
from mmram.models import RAE
from mmram.registry import MODELS
from mmram.utils.device import get_autocast_dtype, select_device
from speed.baselines import BaselineTrainStep

_WARMUP_STEPS = 3


def measure_training(cfg: Config, steps: int) -> dict[str, float]:
    """Return the throughput of the runner, and of a bare loop and the baseline on one device-resident batch."""
    metrics: dict[str, float] = {}

    def record_throughput(name: str, seconds: float) -> None:
        metrics[f'{name} (images/s)'] = cfg.train_dataloader.batch_size / seconds
        gc.collect()
        if torch.cuda.is_available():
            metrics[f'{name}, peak memory (GB)'] = torch.cuda.max_memory_reserved() / 1e9
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    timer = _time_runner(cfg, steps)
    record_throughput('runner', runner_seconds := timer.seconds / steps)
    batch = {key: value.to(select_device()) for key, value in timer.batch.items()}
    short_step_count = max(steps // 4, 1)
    record_throughput(
        'bare loop',
        bare_seconds := measure_step_seconds(_build_optimized_step(cfg, batch, recompute=False), short_step_count),
    )
    record_throughput(
        'bare loop, recomputing',
        measure_step_seconds(_build_optimized_step(cfg, batch, recompute=True), short_step_count),
    )
    record_throughput(
        'plain baseline', baseline_seconds := measure_step_seconds(_build_baseline_step(cfg, batch), short_step_count)
    )
    return metrics | {
        'runner / plain baseline': baseline_seconds / runner_seconds,
        'runner over bare loop (%)': 100 * (runner_seconds / bare_seconds - 1),
        'waiting for data (%)': 100 * timer.data_seconds / timer.seconds,
    }


@torch.inference_mode()
def measure_scoring(cfg: Config, steps: int) -> dict[str, float]:
    model, device, batch_size = _build_model(cfg).eval(), select_device(), cfg.test_dataloader.batch_size
    inputs = torch.randn(batch_size, 3, model.img_size, model.img_size, device=device)
    metrics = {'scoring (faces/s)': batch_size / measure_step_seconds(lambda: model(inputs), steps)}
    if (dtype := get_autocast_dtype(device)) != torch.float32:
        with torch.autocast(device, dtype):
            metrics['scoring with --amp (faces/s)'] = batch_size / measure_step_seconds(lambda: model(inputs), steps)
    use_explicit_attention(model)
    return metrics | {'plain scoring (faces/s)': batch_size / measure_step_seconds(lambda: model(inputs), steps)}


class _TimerHook(Hook):
    priority = 'LOWEST'

    def __init__(self, warmup_steps: int) -> None:
        self.warmup_steps, self.seconds, self.data_seconds = warmup_steps, 0.0, 0.0
        self.batch: dict[str, torch.Tensor] = {}

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        self.batch = data_batch
        if batch_idx >= self.warmup_steps:
            self.data_seconds += time.perf_counter() - self._last_step_end

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._last_step_end = _get_synchronized_time()
        if batch_idx < self.warmup_steps:
            self._start_time = self._last_step_end
        self.seconds = self._last_step_end - self._start_time


def _time_runner(cfg: Config, steps: int) -> _TimerHook:
    cfg = copy.deepcopy(cfg)
    # The warm-up outlasts the batches that the workers load while the model compiles.
    timer = _TimerHook(_WARMUP_STEPS + (2 * cfg.train_dataloader.num_workers if torch.cuda.is_available() else 0))
    with tempfile.TemporaryDirectory() as cfg.work_dir:
        cfg.merge_from_dict(
            {
                'model.backbone.pretrained': False,
                'train_cfg.max_epochs': 1,
                'train_dataloader.batch_sampler.steps': timer.warmup_steps + steps,
                'train_cfg.cached_batches': None,
                'default_hooks.checkpoint': None,
            }
        )
        cfg.default_hooks.pop('recovery_panel', None)
        runner = build_runner(cfg)
        runner.register_hook(timer)
        runner.train()
    runner.model.to('meta')  # mmengine's registries keep the runner alive
    runner.optim_wrapper = runner.param_schedulers = None
    return timer


def _build_model(cfg: Config) -> RAE:
    return MODELS.build(cfg.model).to(select_device())


def _build_optimized_step(cfg: Config, batch: dict[str, torch.Tensor], recompute: bool) -> Callable[[], object]:
    model = _build_model(cfg)
    accelerate_model(model, cfg.default_hooks.acceleration.compile, recompute)
    wrapper = build_optim_wrapper(model, cfg.optim_wrapper)
    wrapper.initialize_count_status(model, 0, 1 << 30)
    return lambda: model.train_step(batch, wrapper)


def _build_baseline_step(cfg: Config, batch: dict[str, torch.Tensor]) -> Callable[[], object]:
    step = BaselineTrainStep(_build_model(cfg), cfg.optim_wrapper.rho, get_autocast_dtype(select_device()))
    return lambda: step(batch)


def measure_step_seconds(step: Callable[[], object], steps: int) -> float:
    """Return the mean seconds per call of ``step``, after a warm-up."""

    for _ in range(_WARMUP_STEPS):
        step()
    start = _get_synchronized_time()
    for _ in range(steps):
        step()
    return (_get_synchronized_time() - start) / steps


def _get_synchronized_time() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()
