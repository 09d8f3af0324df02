"""Selects the device and the numeric precision. torch is imported only if there may be a GPU."""

import ctypes
import functools
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmram.errors import GpuMemoryError, InputError, get_first_line
from mmram.utils.parallel import ForkSafeLock

if TYPE_CHECKING:
    import torch

_GPU_DEVICE_FILES = (Path('/dev/nvidiactl'), Path('/dev/dxg'))  # on Linux, and under WSL2
_LOCAL_RANK_VARIABLES = ('LOCAL_RANK', 'SLURM_LOCALID', 'OMPI_COMM_WORLD_LOCAL_RANK')
# Only torch's allocator raises OutOfMemoryError. Creating a context or a library handle raises a RuntimeError.
_OUT_OF_MEMORY_PATTERN = re.compile(r'CUDA (driver )?error: out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED')
_precision_lock = ForkSafeLock()
_INSTALL_HINT = 'Install a build of torch for this GPU and driver from https://pytorch.org/get-started/'


@functools.cache
def get_cpu_count() -> int:
    """Return the number of cores that this process may use, given a container's quota or a job's CPU affinity."""
    import joblib

    return joblib.cpu_count()


def _has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL('nvcuda.dll' if sys.platform == 'win32' else 'libcuda.so.1')
    except OSError:
        return False
    return True


def get_local_gpu(gpu_count: int) -> str:
    """Return this rank's CUDA device. If every rank probed GPU 0, each would leave a 0.5 GB context on it."""
    rank = next((int(os.environ[name]) for name in _LOCAL_RANK_VARIABLES if name in os.environ), 0)
    return f'cuda:{rank % max(gpu_count, 1)}'


@functools.cache
def get_gpu_error() -> str | None:
    """Return why torch cannot use this machine's NVIDIA GPU, or None if it can or if there is none.

    A GPU without free memory raises `GpuMemoryError`. That is temporary, so it is neither cached nor a reason to train
    on the CPU.
    """
    has_gpu = sys.platform == 'win32' or any(device.exists() for device in _GPU_DEVICE_FILES)
    if not _has_nvidia_driver() or not has_gpu or os.environ.get('CUDA_VISIBLE_DEVICES') == '':
        return None
    import torch

    try:
        with (
            warnings.catch_warnings(action='ignore'),
            translate_gpu_oom('Wait for its other processes, or set CUDA_VISIBLE_DEVICES: empty selects the CPU.'),
        ):
            # A V100 is "available" to a build that has no kernel for it.
            (torch.ones(1, device=get_local_gpu(torch.cuda.device_count())) + 1).item()
    except (RuntimeError, AssertionError) as error:
        return f'torch {torch.__version__} cannot use the GPU ({get_first_line(error)}). {_INSTALL_HINT}'
    return None


def select_device(requested: str | None = None) -> str:
    """Return ``requested``, or by default 'cuda' if it works and otherwise 'cpu'. No other accelerator is used."""
    if requested == 'cpu':
        return requested
    if _has_nvidia_driver() and not get_gpu_error():
        import torch

        if torch.cuda.is_available():
            return requested or 'cuda'
    if requested:
        raise InputError(
            get_gpu_error() or f'There is no GPU for --device {requested}. Omit the flag, or install the driver.'
        )
    return 'cpu'


def select_inference_device(requested: str | None) -> str:
    """Return ``requested``, or by default 'cpu': a GPU starts more slowly, and thresholds are calibrated on a CPU."""
    return select_device(requested or 'cpu')


@contextmanager
def use_float32_inference() -> Iterator[None]:
    """Run torch in full float32, since TF32 would change boxes and scores. Its flags are global, so threads wait."""
    import torch

    with (
        _precision_lock,
        translate_gpu_oom('Free the GPU, or omit --device cuda.'),
        torch.inference_mode(),
        _disable_reduced_precision(),
    ):
        yield


@contextmanager
def _disable_reduced_precision() -> Iterator[None]:
    """Override TF32, bfloat16 and autocast, however the host program enabled them, and then restore its settings."""
    import torch

    backends: Any = torch.backends
    cpu_matmul = backends.mkldnn.matmul
    with ExitStack() as stack:
        # torch raises if its older flag contradicts the newer ones, and when it is read after those alone were set.
        with suppress(RuntimeError):
            if (matmul_precision := torch.get_float32_matmul_precision()) != 'highest':
                stack.callback(setattr, cpu_matmul, 'fp32_precision', cpu_matmul.fp32_precision)
                stack.callback(torch.set_float32_matmul_precision, matmul_precision)
                torch.set_float32_matmul_precision('highest')
        # Parents come first: a flag that inherits its value is never written, so it still inherits afterwards.
        for flags in (
            *(backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul),
            *(backends.mkldnn.conv, cpu_matmul),
        ):
            if flags.fp32_precision != 'ieee':
                stack.callback(setattr, flags, 'fp32_precision', flags.fp32_precision)
                flags.fp32_precision = 'ieee'
        for device_type in ('cpu', 'cuda'):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def is_out_of_memory(error: BaseException) -> bool:
    import torch

    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY_PATTERN.search(str(error)))


@contextmanager
def translate_gpu_oom(hint: str) -> Iterator[None]:
    """Turn CUDA's out-of-memory errors into a `GpuMemoryError` that ends with ``hint``."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise GpuMemoryError(f'The GPU has run out of memory. {hint}') from None


def describe_device(device: str) -> str:
    if device == 'cpu':
        return f'the CPU, with {get_cpu_count()} cores' + (f'. {gpu_error}' if (gpu_error := get_gpu_error()) else '')
    import torch

    return torch.cuda.get_device_name()


def get_autocast_dtype(device: str) -> torch.dtype:
    """Return the half-precision dtype that ``device`` supports in hardware, or float32 if there is none."""
    import torch

    if device == 'cuda':
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device == 'cpu' and torch.cpu._is_avx512_bf16_supported() else torch.float32
