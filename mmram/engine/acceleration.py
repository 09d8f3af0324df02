"""Block-wise ``torch.compile`` and activation checkpointing."""

import logging
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.model import is_model_wrapper
from torch import nn

from mmram.errors import get_first_line
from mmram.models import RAE
from mmram.registry import HOOKS
from mmram.utils.device import get_autocast_dtype


def unwrap_model(model: Any) -> Any:
    """Return the module inside a distributed wrapper, or ``model`` itself."""
    return model.module if is_model_wrapper(model) else model


def can_compile(device: torch.device) -> bool:
    """Return whether ``torch.compile`` works on ``device``, and log a warning if it does not."""
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # no compiler, no Triton, an old GPU: each raises another error type
        print_log(
            f'torch.compile does not work on this machine ({get_first_line(error)}). Training uncompiled.',
            'current',
            logging.WARNING,
        )
        return False
    return True


def use_explicit_attention(model: nn.Module) -> None:
    for module in model.modules():
        if hasattr(module, 'fused_attn'):
            vars(module)['fused_attn'] = False


def accelerate_model(model: Any, compile_blocks: bool | None = None, recompute: bool = False) -> None:
    """Compile or checkpoint the modules of ``model.get_blocks()`` in place. The state dict is unchanged."""
    device = next(model.parameters()).device
    if device.type == 'cpu' and get_autocast_dtype('cpu') == torch.bfloat16:
        use_explicit_attention(model)  # torch's fused kernel for the CPU is three times slower in bfloat16
    if recompute:
        model.enable_grad_checkpointing()
    if (device.type == 'cuda' if compile_blocks is None else compile_blocks) and can_compile(device):
        # Blocks of one shape share their compiled code, so this compiles in a fraction of a whole model's time.
        for block in model.get_blocks():
            block.compile(dynamic=False)


@HOOKS.register_module()
class AccelerationHook(Hook):
    """Compiles RAE's blocks, and optionally enables activation checkpointing.

    Args:
        compile: Whether to compile the blocks. None compiles on a GPU only.
        recompute: Whether to use activation checkpointing, which gives the same update in less memory.
    """

    def __init__(self, compile: bool | None = None, recompute: bool = False) -> None:
        self.compile, self.recompute = compile, recompute

    def before_train(self, runner: Any) -> None:
        if isinstance(model := unwrap_model(runner.model), RAE):
            accelerate_model(model, self.compile, self.recompute)

    def before_val(self, runner: Any) -> None:
        torch.compiler.set_stance('force_eager')  # validation has other shapes, and each would trigger a recompilation

    def after_val(self, runner: Any) -> None:
        torch.compiler.set_stance('default')
