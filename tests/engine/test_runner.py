import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    REPOSITORY_ROOT,
    get_cli_error,
    list_hidden_files,
    make_face_store,
    make_tiny_config,
    run_cli,
    write_tiny_config,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mmram.apis import train
from mmram.apis.training import build_runner
from mmram.engine import Runner
from mmram.errors import InputError
from mmram.evaluation import read_scores
from mmram.models import TimmEncoder
from mmram.models.checkpoint import read_checkpoint

SAM_OPTIONS = dict(optim_wrapper__rho=0.05, train_cfg__max_epochs=3, model__backbone__drop_path_rate=0.2)
AVERAGING_HOOK = dict(type='mmram.WeightAverageHook', skipped=0.4)


def read_weights(path):
    return dict(read_checkpoint(path)['state_dict'])


def test_last_checkpoint_is_the_mean_of_the_later_epochs(tmp_path, train_store):
    unaveraged = train(make_tiny_config(tmp_path / 'plain', **SAM_OPTIONS), [train_store])
    second, third = read_weights(unaveraged.with_name('epoch_2.pth')), read_weights(unaveraged)
    mean = read_weights(
        train(make_tiny_config(tmp_path / 'mean', **SAM_OPTIONS, custom_hooks=[AVERAGING_HOOK]), [train_store])
    )
    assert not torch.equal(second['head.fc.weight'], third['head.fc.weight'])
    torch.testing.assert_close(mean, {name: (second[name] + third[name]) / 2 for name in third}, rtol=0, atol=1e-6)


def test_checkpoint_holds_one_running_mean(tmp_path, train_store):
    last = train(make_tiny_config(tmp_path, train_cfg__max_epochs=4, custom_hooks=[AVERAGING_HOOK]), [train_store])
    state = read_checkpoint(last.with_name('epoch_3.pth'))['weight_average']
    assert state['count'] == 2 and 'head.fc.weight' in state['mean'] and not state['unaveraged']


@pytest.fixture(scope='module')
def unaveraged_run(tmp_path_factory, train_store):
    """The checkpoints after each of five epochs at a constant learning rate."""
    cfg = make_tiny_config(tmp_path_factory.mktemp('unaveraged'), train_cfg__max_epochs=5, param_scheduler=None)
    cfg.default_hooks.checkpoint.update(interval=1, max_keep_ckpts=-1)
    last = train(cfg, [train_store])
    return [last.with_name(f'epoch_{epoch}.pth') for epoch in range(1, 6)]


def average_weights(paths):
    states = list(map(read_weights, paths))
    return {name: sum(state[name] for state in states) / len(states) for name in states[0]}


def train_with_averaging(directory, store, skipped, epochs):
    hooks = [AVERAGING_HOOK | dict(skipped=skipped)]
    cfg = make_tiny_config(
        directory, custom_hooks=hooks, param_scheduler=None, train_cfg__max_epochs=epochs, resume=True
    )
    return read_weights(train(cfg, [store]))


@pytest.mark.parametrize(('skipped', 'first_epoch'), [(0, 0), (0.6, 3)])
def test_extended_run_continues_from_the_unaveraged_weights(
    tmp_path, train_store, unaveraged_run, skipped, first_epoch
):
    train_with_averaging(tmp_path, train_store, skipped, 3)
    actual = train_with_averaging(tmp_path, train_store, skipped, 5)
    torch.testing.assert_close(actual, average_weights(unaveraged_run[first_epoch:]), rtol=0, atol=1e-6)


@pytest.mark.parametrize('key', ['weight_sums', 'epoch_weights'])
def test_averaging_state_of_an_earlier_release_is_resumed(tmp_path, train_store, unaveraged_run, key):
    checkpoint, (first, second, third) = read_checkpoint(unaveraged_run[2]), map(read_weights, unaveraged_run[:3])
    if key == 'weight_sums':
        checkpoint[key] = {name: second[name] + third[name] for name in third}, 2
    else:  # a finished run of three epochs
        checkpoint |= {key: {0: first, 1: second, 2: third}, 'state_dict': average_weights(unaveraged_run[:3])}
    torch.save(checkpoint, tmp_path / 'epoch_3.pth')
    actual = train_with_averaging(tmp_path, train_store, 0.2, 5)
    torch.testing.assert_close(actual, average_weights(unaveraged_run[1:]), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    'hooks', [[], [dict(type='EMAHook', momentum=0.3)], [AVERAGING_HOOK]], ids=['plain', 'EMA', 'mean']
)
def test_run_resumed_past_a_truncated_checkpoint_ends_as_an_uninterrupted_one(tmp_path, train_store, hooks):
    cfg = make_tiny_config(tmp_path, **SAM_OPTIONS, custom_hooks=hooks)
    uninterrupted = read_weights(last := train(cfg, [train_store]))
    last.write_bytes(last.read_bytes()[:5000])
    cfg.resume = True
    torch.testing.assert_close(read_weights(train(cfg, [train_store])), uninterrupted, rtol=0, atol=0)


def test_run_killed_while_saving_ends_as_an_uninterrupted_one(tmp_path, train_store):
    flags = ['train', write_tiny_config(tmp_path, **SAM_OPTIONS), '--data', train_store, '--work-dir']
    script = (
        'import os, sys, mmengine.runner.runner as r; from mmram.cli import main; save = r.save_checkpoint\n'
        'def save_and_die(checkpoint, path, **_):\n'
        '    save(checkpoint, path)\n'
        '    if "epoch_2" in path: os.truncate(path, 999); os.kill(os.getpid(), 9)\n'
        'r.save_checkpoint = save_and_die; main(sys.argv[1:])'
    )
    killed = subprocess.run([sys.executable, '-c', script, *flags, tmp_path / 'killed'])
    assert killed.returncode == -signal.SIGKILL
    assert '--resume' in get_cli_error(*flags, tmp_path / 'killed')
    run_cli(*flags, tmp_path / 'killed', '--resume')
    run_cli(*flags, tmp_path / 'uninterrupted')
    assert not list_hidden_files(tmp_path / 'killed')
    torch.testing.assert_close(
        *(read_weights(tmp_path / run / 'epoch_3.pth') for run in ('killed', 'uninterrupted')), rtol=0, atol=0
    )


def test_full_disk_keeps_the_checkpoint_before(tmp_path, train_store, monkeypatch):
    def fsync_until_disk_is_full(descriptor):
        if (tmp_path / 'run/epoch_1.pth').exists():
            raise OSError(errno.ENOSPC, 'No space left on device')

    config = write_tiny_config(tmp_path, **SAM_OPTIONS)
    monkeypatch.setattr(os, 'fsync', fsync_until_disk_is_full)
    assert 'epoch_2.pth cannot be saved: No space left' in get_cli_error('train', config, '--data', train_store)
    assert [path.name for path in (tmp_path / 'run').glob('*.pth')] == ['epoch_1.pth']
    assert read_checkpoint(tmp_path / 'run/epoch_1.pth')['meta']['epoch'] == 1


def test_resuming_runs_no_text_from_the_checkpoint(tmp_path, train_store):
    checkpoint = read_checkpoint(path := train(make_tiny_config(tmp_path), [train_store]))
    checkpoint['meta']['config'] = checkpoint['meta']['cfg'] = f'open({str(tmp_path / "ran")!r}, "w").close()'
    torch.save(checkpoint, path)
    assert train(make_tiny_config(tmp_path, resume=True, train_cfg__max_epochs=2), [train_store]).exists()
    assert not (tmp_path / 'ran').exists()


def test_tensorboard_shows_both_losses_the_recovery_and_validation(tmp_path, train_store):
    held_out = make_face_store(tmp_path / 'val', [(n, 0, 'val') for n in range(50, 53)])
    config = write_tiny_config(tmp_path, default_hooks__logger__interval=1)
    run_cli('train', config, '--data', train_store, '--val-data', held_out)
    [directory] = (tmp_path / 'run').glob('*/vis_data')
    tags = EventAccumulator(str(directory)).Reload().Tags()
    assert {'loss_cls', 'loss_rec', 'disturbed/auc'} <= set(tags['scalars']) and tags['images'] == ['recovery']


def run_on_two_ranks(script, *arguments):
    environment = os.environ | {'PYTHON': sys.executable}
    process = subprocess.run(
        [REPOSITORY_ROOT / 'tools' / script, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


@pytest.mark.skipif(torch.cuda.is_available(), reason='with a GPU, each rank requires a separate one')
@pytest.mark.parametrize(('head', 'accumulation'), [('mmram.ClassificationHead', 1), ('mmram.PatchHead', 2)])
def test_two_ranks_take_the_sam_step_of_one_rank_with_the_whole_batch(tmp_path, train_store, head, accumulation):
    config = write_tiny_config(
        tmp_path,
        optim_wrapper__rho=0.05,
        optim_wrapper__rho_warmup=0,
        optim_wrapper__accumulative_counts=accumulation,
        optim_wrapper__optimizer=dict(_delete_=True, type='SGD', lr=0.01),
        param_scheduler=None,
        model__head__type=head,
    )
    assert run_on_two_ranks('dist_train.sh', config, 2, '--data', train_store).count('epoch_1.pth') == 1
    run_cli('train', config, '--data', train_store, '--work-dir', tmp_path / 'one')
    actual, expected = (read_weights(tmp_path / run / 'epoch_1.pth') for run in ('run', 'one'))
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)


def test_slurm_jobs_and_steps_on_one_node_get_different_ports(monkeypatch):
    def get_port(**variables):
        monkeypatch.setattr(os, 'environ', variables)
        runner = Runner.__new__(Runner)
        runner._launcher, runner._distributed = 'slurm', True
        runner.setup_env({})
        return variables['MASTER_PORT']

    monkeypatch.setattr('mmram.engine.runner.select_device', lambda: 'cuda')
    monkeypatch.setattr('mmram.utils.compat.set_mmengine_device', lambda _: None)
    monkeypatch.setattr('mmengine.runner.Runner.setup_env', lambda *_: None)
    ports = {get_port(SLURM_JOB_ID=str(job), SLURM_STEP_ID=str(step)) for job in range(50) for step in range(4)}
    assert len(ports) == 200
    assert get_port(SLURM_JOB_ID='7', MASTER_PORT='1234') == '1234'


@pytest.mark.skipif(torch.cuda.is_available(), reason='with a GPU, each rank requires a separate one')
def test_two_ranks_give_one_ranks_metrics_on_a_set_of_odd_size(tmp_path, trained_model, test_store):
    run_on_two_ranks('dist_test.sh', *trained_model, 2, '--data', test_store, '--work-dir', tmp_path / '2')
    run_cli('test', *trained_model, '--data', test_store, '--work-dir', tmp_path / '1')
    single_rank, two_ranks = (read_scores(tmp_path / ranks / 'scores.csv') for ranks in '12')
    assert len(two_ranks) == 21
    assert [row.score for row in two_ranks] == pytest.approx([row.score for row in single_rank], abs=1e-5)
    single_rank, two_ranks = (json.loads(Path(tmp_path, ranks, 'metrics.json').read_text())['studio'] for ranks in '12')
    assert (single_rank['video_auc'], single_rank['frame_auc'], single_rank['counts']) == (
        two_ranks['video_auc'],
        two_ranks['frame_auc'],
        two_ranks['counts'],
    )


def test_frozen_backbone_sees_each_cached_batch_once_and_resumes_exactly(tmp_path, train_store, monkeypatch):
    batch_sizes, forward = [], TimmEncoder.forward
    monkeypatch.setattr(TimmEncoder, 'forward', lambda self, x: batch_sizes.append(len(x)) or forward(self, x))
    frozen = dict(
        model__backbone__tune='none', model__recovery_head=None, train_cfg__max_epochs=4, train_cfg__cached_batches=3
    )
    uninterrupted = read_weights(last := train(make_tiny_config(tmp_path, **frozen), [train_store]))
    assert batch_sizes == [1, 4, 4, 4, 4, 4, 4]  # the first sizes the head; then three batches of 8, in passes of 4
    last.unlink()
    resumed = train(make_tiny_config(tmp_path, resume=True, **frozen), [train_store])
    torch.testing.assert_close(read_weights(resumed), uninterrupted, rtol=0, atol=0)


def test_cached_features_train_as_fresh_ones_do(tmp_path, train_store):
    fresh, cached = (
        train(
            make_tiny_config(tmp_path / str(count), model__backbone__tune='none', train_cfg__cached_batches=count),
            [train_store],
        )
        for count in (None, 2)
    )
    torch.testing.assert_close(read_weights(cached), read_weights(fresh))


def test_validation_draws_the_configs_kinds_or_scores_real_fakes(tmp_path, train_store, test_store, capsys):
    held_out = make_face_store(tmp_path / 'val', [(n, 0, 'val') for n in range(50, 53)])
    cfg = make_tiny_config(tmp_path, train_dataloader__batch_sampler__kinds=dict(texture=0, structure=0, swap=1))
    assert build_runner(cfg, [train_store], [held_out]).val_dataloader.dataset.kinds == ['swap']
    run_cli('train', write_tiny_config(tmp_path), '--data', train_store, '--val-data', test_store)
    [scalars] = (tmp_path / 'run').glob('*/vis_data/scalars.json')
    assert 'studio/video_auc' in scalars.read_text() and 'Running on ' in capsys.readouterr().err


def test_validation_rejects_generated_faces_that_training_uses(tmp_path, train_store):
    generated = make_face_store(tmp_path / 'generated', [(60, 1, 'train')])
    cfg = make_tiny_config(tmp_path, train_dataloader__dataset__generated=[str(generated)])
    with pytest.raises(InputError, match=r'1 clips of .* are trained on'):
        train(cfg, [train_store], [make_face_store(tmp_path / 'copy', [(50, 0, 'test'), (60, 1, 'test')])])

    real_faces = make_face_store(tmp_path / 'val', [(50, 0, 'val')])
    assert build_runner(cfg, [train_store], [real_faces]).val_dataloader.dataset.generated is None
    cfg.train_dataloader.dataset.pipeline.insert(1, dict(type='mmram.DonorDisturbance'))
    cfg.train_dataloader.dataset.generated = [str(make_face_store(tmp_path / 'donors', [(61, 1)]))]
    cfg.train_dataloader.batch_sampler.kinds = dict(donor=1)
    with pytest.raises(InputError, match=r'1 clips of .*donors.* are trained on'):
        train(cfg, [train_store], [real_faces])


def test_validation_rejects_clips_that_the_initial_model_was_trained_on(tmp_path, train_store):
    start = train(make_tiny_config(tmp_path / 'start'), [train_store])
    with pytest.raises(InputError, match=r'trained on by .*epoch_1'):
        train(
            make_tiny_config(tmp_path),
            [make_face_store(tmp_path / 'new', [(70, 0, 'train')])],
            [make_face_store(tmp_path / 'val', [(0, 0, 'val')])],
            start,
        )


@pytest.mark.parametrize('leaked_clip', [(80, 0, 'test'), (81, 1, 'test')])
def test_validation_rejects_clips_of_paired_stores(tmp_path, train_store, leaked_clip):
    store = str(make_face_store(tmp_path / 'pairs', [(80, 0, 'train'), (81, 1, 'train')]))
    cfg = make_tiny_config(tmp_path, train_dataloader__dataset__pairs=dict(generated=[dict(real=store, fake=store)]))
    with pytest.raises(InputError, match=r'1 clips of .* are trained on'):
        train(cfg, [train_store], [make_face_store(tmp_path / 'copy', [leaked_clip, (52, 1, 'test')])])
    real_faces = make_face_store(tmp_path / 'val', [(50, 0, 'val')])
    assert not build_runner(cfg, [train_store], [real_faces]).val_dataloader.dataset.pair_pools
