from pathlib import Path

import pytest
import torch
from helpers import make_tiny_config

from mmram.apis import train
from mmram.apis.training import build_runner
from mmram.errors import InputError
from mmram.models.checkpoint import read_checkpoint
from mmram.utils import device
from mmram.utils.device import select_device
from mmram.utils.fileio import acquire_lock


def test_resume_and_concurrent_training_never_overwrite_checkpoints(tmp_path, train_store):
    checkpoint, other_checkpoint = (
        train(make_tiny_config(tmp_path / name, train_cfg__max_epochs=2), [train_store]) for name in 'ab'
    )
    before = {path: path.read_bytes() for path in checkpoint.parent.glob('*.p*')}
    for start in (other_checkpoint.with_name('epoch_1.pth'), checkpoint.with_name('epoch_1.pth')):
        with pytest.raises(InputError, match=r'epoch_2\.pth would be lost'):
            train(make_tiny_config(checkpoint.parent, resume=True, load_from=str(start)), [train_store])
    with acquire_lock(checkpoint.parent / '.train.lock', ''), pytest.raises(InputError, match='Another training'):
        train(make_tiny_config(checkpoint.parent, resume=True, train_cfg__max_epochs=3), [train_store])
    with pytest.raises(InputError, match="past this config's end"):
        train(make_tiny_config(checkpoint.parent, resume=True), [train_store])
    assert {path: path.read_bytes() for path in checkpoint.parent.glob('*.p*')} == before
    assert (
        train(
            make_tiny_config(tmp_path / 'c', resume=True, load_from=str(checkpoint), train_cfg__max_epochs=2),
            [train_store],
        )
        == checkpoint
    )


def test_resuming_with_more_epochs_follows_the_longer_schedule(tmp_path, train_store):
    def get_second_epoch_lr(name, **options):
        schedule = [dict(type='LinearLR', by_epoch=False, end=2), dict(type='CosineAnnealingLR', by_epoch=False)]
        train(make_tiny_config(tmp_path / name, param_scheduler=schedule, **options), [train_store])
        return read_checkpoint(tmp_path / name / 'epoch_2.pth')['optimizer']['param_groups'][0]['lr']

    train(make_tiny_config(tmp_path / 'extended'), [train_store])
    expected = get_second_epoch_lr('uninterrupted', train_cfg__max_epochs=3)
    assert get_second_epoch_lr('extended', train_cfg__max_epochs=3, resume=True) == pytest.approx(expected)
    assert expected > 1e-4


def test_run_that_diverges_stops_and_saves_nothing(tmp_path, train_store):
    with pytest.raises(InputError, match='diverged'):
        train(make_tiny_config(tmp_path, model__alpha=torch.finfo(torch.float64).max), [train_store])
    assert not list(tmp_path.glob('*.pth'))


def test_accelerator_that_is_not_cuda_is_never_used(tmp_path, train_store, monkeypatch):
    monkeypatch.setattr('mmengine.device.utils.DEVICE', 'mps')
    runner = build_runner(make_tiny_config(tmp_path), [train_store])
    assert next(runner.model.parameters()).device.type == select_device()
    assert runner.train_dataloader.pin_memory == (select_device() == 'cuda')


@pytest.mark.skipif(torch.cuda.is_available(), reason='this machine has a working GPU')
def test_unusable_gpu_is_reported_with_a_hint(monkeypatch):
    monkeypatch.setattr(device, '_has_nvidia_driver', lambda: True)
    monkeypatch.setattr(device, '_GPU_DEVICE_FILES', [Path()])
    monkeypatch.setattr(device, 'get_gpu_error', device.get_gpu_error.__wrapped__)
    assert select_device() == 'cpu' and 'pytorch.org' in device.describe_device('cpu')
    with pytest.raises(InputError, match='cannot use the GPU'):
        select_device('cuda')
