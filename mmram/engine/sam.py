"""Sharpness-Aware Minimization (Foret et al., ICLR 2021) for any mmengine model."""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_reduce_params
from mmengine.model import is_model_wrapper
from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.optim import Optimizer

from mmram.errors import InputError
from mmram.registry import OPTIM_WRAPPERS
from mmram.utils.device import get_autocast_dtype


@torch.no_grad()
def apply_ascent_step(weights: list[Tensor], gradients: list[Tensor], rho: float) -> None:
    """Add ``rho * g / ||g||`` to ``weights`` in place. ``gradients`` are overwritten, and any loss scale cancels."""
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    torch._foreach_mul_(gradients, rho / (norm + 1e-12))
    torch._foreach_add_(weights, gradients)


@OPTIM_WRAPPERS.register_module()
class SAMOptimWrapper(OptimWrapper):
    """Updates the weights ``w`` with the gradient at the perturbed weights ``w + rho * g / ||g||``.

    The ranks share one ascent gradient ``g``, so any number of them takes the step of one rank with the full batch.
    Each accumulated batch has its own ascent step (m-SAM). mmengine passes a wrapper a computed loss, not a closure, so
    this wrapper patches the model's ``train_step`` to run twice. The logged losses are those of the unperturbed
    weights.

    Args:
        optimizer: The base optimizer.
        rho: The L2 norm of the ascent step. 0 disables SAM, with one forward and backward pass per step.
        dtype: 'float32', 'bfloat16', 'float16', or 'auto' for the half precision that the hardware supports.
        spared: Names of the modules to exclude from the ascent step. A new head has a norm below ``rho`` and nearly all
            of the gradient, so the ascent would reverse its sign, and the update would unlearn the task.
        rho_warmup: The fraction of the run over which the step grows linearly to ``rho``. Early in training, a full
            step adds more loss than any feature removes, and the flattest minimum is a constant prediction.
        **kwargs: ``accumulative_counts`` and ``clip_grad``, as in ``OptimWrapper``.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        rho: float = 0.05,
        dtype: str = 'float32',
        spared: Sequence[str] = ('head',),
        rho_warmup: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(optimizer, **kwargs)
        if rho < 0 or dtype not in ('auto', 'float32', 'bfloat16', 'float16'):
            raise InputError(f'SAM needs rho >= 0 and dtype auto, float32, bfloat16 or float16, not {rho} and {dtype}.')
        self.rho, self.spared, self.rho_warmup = rho, spared, rho_warmup
        self._weights = [
            weight for group in optimizer.param_groups for weight in group['params'] if weight.requires_grad
        ]
        self._device = self._weights[0].device
        self.dtype: torch.dtype = get_autocast_dtype(self._device.type) if dtype == 'auto' else getattr(torch, dtype)
        self.scaler = torch.amp.GradScaler(self._device.type, enabled=self.dtype == torch.float16)
        if self.scaler.is_enabled():
            _init_momentum_buffers(optimizer)
        self._in_ascent_pass = False
        self._unperturbed_weights = [torch.empty_like(weight) for weight in self._weights] if rho else []
        self._is_perturbed = False

    def initialize_count_status(self, model: nn.Module, init_counts: int, max_counts: int) -> None:
        """Patch the wrapped model's ``train_step``. The runner calls this before training; a custom loop must too."""
        super().initialize_count_status(model, init_counts, max_counts)
        if self.rho:
            unwrapped: Any = model.module if is_model_wrapper(model) else model
            norm_layers = [module for module in unwrapped.modules() if isinstance(module, _NormBase)]
            self._norm_buffers = [buffer for module in norm_layers for buffer in module.buffers(recurse=False)]
            excluded_modules = [module for name, module in unwrapped.named_modules() if name in self.spared]
            excluded_weights = set(nn.ModuleList(excluded_modules).parameters())
            self._ascent_weights = [
                weight for weight in self._weights if weight not in excluded_weights
            ] or self._weights
            self._is_distributed = is_model_wrapper(model)
            self._to_device = unwrapped.data_preprocessor.cast_data
            vars(model)['train_step'] = partial(self._train_step, partial(getattr(type(model), 'train_step'), model))  # noqa: B009

    def _train_step(self, base_train_step: Callable, data: Any, optim_wrapper: OptimWrapper) -> dict[str, Tensor]:
        if optim_wrapper is not self:
            return base_train_step(data, optim_wrapper)
        data = self._to_device(data)
        with self._run_ascent_pass(), _fork_rng(self._device):
            logs = base_train_step(copy.deepcopy(data), self)  # preprocessors mutate samples in place
        saved_buffers = [buffer.clone() for buffer in self._norm_buffers]
        base_train_step(data, self)
        _copy_tensors(self._norm_buffers, saved_buffers)  # BatchNorm keeps the first pass's statistics
        return logs

    @contextmanager
    def _run_ascent_pass(self) -> Iterator[None]:
        """Perturb the weights along the enclosed pass's gradient, and restore the accumulated gradients."""
        accumulated_gradients = [weight.grad for weight in self._weights]
        for weight in self._weights:
            weight.grad = None
        self._in_ascent_pass = True
        try:
            yield
        finally:
            self._in_ascent_pass = False
        _copy_tensors(self._unperturbed_weights, self._weights)
        if self._is_distributed:
            _sum_gradients_over_ranks(self._ascent_weights)
        gradients = {weight: weight.grad for weight in self._ascent_weights if weight.grad is not None}
        warmup_factor = min((self._inner_count + 1) / max(self.rho_warmup * self._max_counts, 1), 1)
        if gradients:
            apply_ascent_step(list(gradients), list(gradients.values()), warmup_factor * self.rho)
        self._is_perturbed = True
        for weight, gradient in zip(self._weights, accumulated_gradients, strict=True):
            weight.grad = gradient

    @contextmanager
    def optim_context(self, model: Any) -> Iterator[None]:
        sync_context: AbstractContextManager = (
            model.no_sync() if self._in_ascent_pass and hasattr(model, 'no_sync') else nullcontext()
        )
        autocast_context = (
            torch.autocast(self._device.type, self.dtype) if self.dtype != torch.float32 else nullcontext()
        )
        with super().optim_context(model), sync_context, autocast_context:
            yield

    def update_params(self, loss: Tensor, step_kwargs: dict | None = None, zero_kwargs: dict | None = None) -> None:
        if self._in_ascent_pass:
            self.scaler.scale(loss).backward()
        else:
            super().update_params(loss, step_kwargs, zero_kwargs)

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        if self.rho and not self._is_perturbed:
            raise RuntimeError('SAM runs through model.train_step, after initialize_count_status(model, ...).')
        super().backward(self.scaler.scale(loss), **kwargs)
        if self._is_perturbed:
            _copy_tensors(self._weights, self._unperturbed_weights)  # subtracting the step is not bit-exact
            self._is_perturbed = False

    def step(self, **kwargs: Any) -> None:
        if self.clip_grad_kwargs:
            self.scaler.unscale_(self.optimizer)
            self._clip_grad()
        self.scaler.step(self.optimizer, **kwargs)
        self.scaler.update()

    def state_dict(self) -> dict:
        return super().state_dict() | {'scaler': self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict) -> None:
        state = dict(state_dict)
        if scaler := state.pop('scaler', None):
            self.scaler.load_state_dict(scaler)
        super().load_state_dict(state)


def _sum_gradients_over_ranks(weights: list[Tensor]) -> None:
    """All-reduce the gradients in place. DDP's own reduction would interfere with gradient accumulation."""
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    all_reduce_params(gradients, op='sum')
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient


def _init_momentum_buffers(optimizer: Optimizer) -> None:
    """Zero fused SGD's buffers, which stay uninitialized if the first step overflows. The update is unchanged."""
    for group in optimizer.param_groups if isinstance(optimizer, torch.optim.SGD) else ():
        if group.get('fused') and group['momentum']:
            for weight in group['params']:
                optimizer.state[weight].setdefault('momentum_buffer', torch.zeros_like(weight))


@torch.no_grad()
def _copy_tensors(destinations: list[Tensor], sources: list[Tensor]) -> None:
    if destinations:
        torch._foreach_copy_(destinations, sources)


@contextmanager
def _fork_rng(device: torch.device) -> Iterator[None]:
    """Restore every RNG on exit, so that both passes sample the same dropout and mixup."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == 'cuda' else []):
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)
