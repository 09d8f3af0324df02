import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from mmram.detectors.torch_engine import TorchScorer
from mmram.errors import GpuMemoryError, InputError
from mmram.face_detection.geometry import CropRule
from mmram.utils import device


def test_inference_uses_a_gpu_only_on_request(monkeypatch):
    monkeypatch.setattr(device, '_has_nvidia_driver', lambda: True)
    monkeypatch.setattr(device, 'get_gpu_error', lambda: None)
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    assert (device.select_inference_device(None), device.select_inference_device('cuda')) == ('cpu', 'cuda')
    assert device.select_device() == 'cuda'


@pytest.mark.parametrize('name', ['LOCAL_RANK', 'SLURM_LOCALID'])
def test_each_rank_has_its_own_gpu(monkeypatch, name):
    monkeypatch.setenv(name, '3')
    assert [device.get_local_gpu(gpu_count) for gpu_count in (8, 1, 0)] == ['cuda:3', 'cuda:0', 'cuda:0']


def test_tf32_is_disabled_in_every_thread_and_restored():
    def is_tf32_enabled(index):
        with device.use_float32_inference():
            time.sleep(0.01 * (index + 1))
            return torch.backends.cudnn.conv.fp32_precision == 'tf32'

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(is_tf32_enabled, range(4)))
    assert torch.backends.cudnn.allow_tf32


PRECISION_PROGRAM = """
import torch
from torch import backends
from mmram.utils.device import use_float32_inference

def get_precisions():
    operators = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    return [operator.fp32_precision for operator in operators]

def check():
    before = get_precisions()
    with torch.autocast('cpu'), use_float32_inference():
        assert get_precisions() == ['ieee'] * 4, get_precisions()
        assert not backends.cuda.matmul.allow_tf32
        assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
    assert get_precisions() == before, (before, get_precisions())

check()
backends.fp32_precision = 'tf32'
check()
backends.fp32_precision = 'ieee'
assert get_precisions() == ['ieee'] * 4, 'the operators no longer inherit'
backends.fp32_precision = 'none'
backends.cudnn.conv.fp32_precision = 'ieee'
check()
backends.cuda.matmul.fp32_precision = 'tf32'
check()
backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = True
check()
torch.set_float32_matmul_precision('medium')
check()
"""


def test_reduced_precision_is_disabled_and_restored_however_the_host_enabled_it():
    """The flags are global and cannot all be reset, so a subprocess sets them."""
    process = subprocess.run([sys.executable, '-c', PRECISION_PROGRAM], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    'error',
    [
        torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 2.00 MiB'),
        torch.AcceleratorError('CUDA error: out of memory'),
        RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`'),
    ],
)
def test_full_gpu_is_reported_and_training_does_not_fall_back_to_the_cpu(monkeypatch, error):
    def allocate(*_, **__):
        raise error

    monkeypatch.delenv('CUDA_VISIBLE_DEVICES', raising=False)
    monkeypatch.setattr(device, '_has_nvidia_driver', lambda: True)
    monkeypatch.setattr(device, '_GPU_DEVICE_FILES', [Path()])
    monkeypatch.setattr(device, 'get_gpu_error', device.get_gpu_error.__wrapped__)
    monkeypatch.setattr(torch, 'ones', allocate)
    for requested in (None, 'cuda'):
        with pytest.raises(GpuMemoryError, match='run out of memory'):
            device.select_device(requested)
    assert device.select_inference_device(None) == 'cpu'


class MemoryLimitedModel(torch.nn.Module):
    def __init__(self, max_batch_size):
        super().__init__()
        self.max_batch_size = max_batch_size

    def forward(self, faces):
        if len(faces) > self.max_batch_size:
            raise torch.OutOfMemoryError
        return {'scores': faces.flatten(1)[:, 0].float()}


def test_batch_is_halved_on_oom_and_a_single_face_raises():
    faces = np.arange(11, dtype=np.uint8).reshape(11, 1, 1, 1)
    scorer = TorchScorer(MemoryLimitedModel(3), CropRule(1, 0), 'cpu')
    assert scorer._run_model(faces)['scores'].tolist() == list(range(11)) and scorer.batch_size == 3
    with pytest.raises(InputError, match='run out of memory'):
        TorchScorer(MemoryLimitedModel(0), CropRule(1, 0), 'cpu')(faces)
