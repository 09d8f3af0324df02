import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import (
    get_cli_error,
    list_hidden_files,
    make_face_clip,
    make_face_store,
    make_tiny_config,
    run_cli,
    run_until_killed,
    simulate_full_disk,
)
from sklearn.metrics import roc_auc_score

from mmram.apis import load_config, test, test_detector, train
from mmram.benchmarks import Clip, Listing
from mmram.detectors import load_detector
from mmram.evaluation import read_scores
from mmram.store.prepare import prepare_store
from mmram.utils.fileio import compute_sha256
from mmram.visualization.paper_figures import sample_training_examples


def test_tiny_model_learns(trained_model):
    samples, model = (
        sample_training_examples(load_config(trained_model[0]), 40, seed=99),
        load_detector(trained_model[1]).scorer,
    )
    scores = model(np.stack([sample[view] for view in ('real', 'disturbed') for sample in samples])).scores
    assert roc_auc_score([0] * 40 + [1] * 40, scores) > 0.9


def test_scores_and_metrics_with_a_failed_clip_and_a_leak(tmp_path, trained_model, capsys):
    clips = [
        make_face_clip(tmp_path, number, label, 'test', frames)
        for number, label, frames in [(0, 0, 1), (40, 0, 2), (41, 1, 3)]
    ]
    clips += [
        dataclasses.replace(make_face_clip(tmp_path, 42, 1), id='=1+1.mp4'),
        Clip('gone.mp4', 1, tmp_path / 'gone.mp4'),
    ]
    prepare_store(Listing('mine', clips, cropped=True), tmp_path / 'store', workers=1)
    run_cli(
        'test', *trained_model, '--data', tmp_path / 'store', '--work-dir', tmp_path, '--out', tmp_path / 'copy.json'
    )
    assert 'trained on 1 of these 5 clips' in capsys.readouterr().out

    rows = read_scores(tmp_path / 'scores.csv')
    assert [(row.video, row.frame) for row in rows[-3:]] == [('41', 2), ('=1+1.mp4', 0), ('gone.mp4', None)]
    assert "mine,'=1+1.mp4," in (tmp_path / 'scores.csv').read_text()
    videos = [np.mean([row.score or 0.5 for row in rows if row.video == clip.id]) for clip in clips]
    metrics = json.loads((tmp_path / 'metrics.json').read_text())['mine']
    assert metrics['video_auc'] == pytest.approx(100 * roc_auc_score([clip.label for clip in clips], videos))
    assert (metrics['trained_on'], metrics['counts']['fake']['unreadable']) == (1, 1)
    assert metrics['checkpoint']['sha256'] == compute_sha256(trained_model[1])
    assert metrics['store']['cropped'] and 'mmram.RAE' in metrics['config'] and 'torch' in metrics['versions']
    assert (tmp_path / 'copy.json').read_text() == (tmp_path / 'metrics.json').read_text()


def test_stores_with_the_same_name_are_scored_separately(tmp_path, trained_model, test_store):
    reals = make_face_store(tmp_path / 'studio', [(60,), (61,)])
    first, second = test(
        load_config(trained_model[0], {'work_dir': str(tmp_path)}), trained_model[1], [test_store, reals]
    ).values()
    assert first['video_auc'] is not None
    assert second['video_auc'] is None and second['fp'] is not None


def test_missing_store_error_names_its_prepare_command(tmp_path, monkeypatch, trained_model):
    monkeypatch.chdir(tmp_path)
    assert 'mmram prepare ffpp FFPP_ROOT --split train --label real --out data/ffpp-train' in get_cli_error(
        'train', 'rae_vitb_ffpp'
    )
    assert 'mmram prepare celebdf' in get_cli_error('test', 'rae_vitb_ffpp', trained_model[1])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ('option', 'cause'),
    [
        ('model.head.normalize=True', 'model.head.normalize'),
        ('model.recovery_head.depth=1', 'not fit'),
        ('test_dataloader.dataset.margin=-0.3', 'margin=0.15'),
    ],
)
def test_mismatched_config_is_rejected(tmp_path, trained_model, test_store, option, cause):
    assert cause in get_cli_error(
        'test', *trained_model, '--data', test_store, '--work-dir', tmp_path, '--cfg-options', option
    )


def test_validation_on_training_clips_is_rejected(tmp_path, trained_model):
    store = make_face_store(tmp_path, [(0,), (1,)])
    assert 'are trained on' in get_cli_error(
        'train', trained_model[0], '--val-data', store, '--work-dir', tmp_path / 'run'
    )


def test_texture_disturbance_and_the_patch_head_learn_where_a_face_is_disturbed(tmp_path, train_store):
    tint = [dict(type='RGBShift', r_shift_limit=(-70, -50), g_shift_limit=(50, 70), p=1)]
    pipeline = [dict(type='mmram.TextureDisturbance', augmentations=tint)]
    cfg = make_tiny_config(
        tmp_path,
        model__head__type='mmram.PatchHead',
        model__recovery_head=None,
        model__backbone__patch_size=8,
        train_dataloader__dataset__pipeline=pipeline,
        train_dataloader__dataset__stores=[str(train_store)],
        train_dataloader__batch_sampler__steps=250,
        train_dataloader__batch_sampler__kinds__structure=0,
    )
    scorer, samples = load_detector(train(cfg)).scorer, sample_training_examples(cfg, 30, seed=99)
    real, disturbed, masks = (np.stack([sample[view] for sample in samples]) for view in ('real', 'disturbed', 'mask'))
    assert roc_auc_score([0] * 30 + [1] * 30, [*scorer(real).scores, *scorer(disturbed).scores]) > 0.9
    assert roc_auc_score(masks.ravel() > 127, scorer.compute_heatmaps(disturbed).ravel()) > 0.9


def test_scores_are_equal_with_and_without_a_config(tmp_path, trained_model, test_store):
    run_cli('test', *trained_model, '--data', test_store, '--work-dir', tmp_path / 'runner')
    run_cli('test', trained_model[1], '--data', test_store, '--work-dir', tmp_path / 'alone')
    runner, without_config = (read_scores(tmp_path / name / 'scores.csv') for name in ('runner', 'alone'))
    assert [row._replace(score=0) for row in runner] == [row._replace(score=0) for row in without_config]
    assert [row.score for row in without_config] == pytest.approx([row.score for row in runner], abs=1e-5)


def test_testing_keeps_the_trained_config_and_earlier_results(tmp_path, trained_model, test_store):
    (saved := tmp_path / trained_model[0].name).write_text('# what training saved')
    flags = ['test', *trained_model, '--work-dir', tmp_path, '--data']
    get_cli_error(*flags, test_store, '--cfg-options', 'model.head.normalize=True')
    run_cli(*flags, test_store)
    first = [(tmp_path / name).read_text() for name in ('scores.csv', 'metrics.json')]
    run_cli(*flags, make_face_store(tmp_path / 'other', [(60,), (61, 1)]))
    assert saved.read_text() == '# what training saved' and 'other,' in (tmp_path / 'scores.csv').read_text()
    assert [(tmp_path / 'earlier-tests/1' / name).read_text() for name in ('scores.csv', 'metrics.json')] == first


def test_kill_full_disk_and_concurrent_runs_lose_no_results(tmp_path, trained_model, test_store):
    def read_result_files():
        return {path: path.read_bytes() for path in run.rglob('*.*') if path.is_file()}

    flags = ['test', trained_model[1], '--data', test_store, '--work-dir', run := tmp_path / 'run']
    load_detector(trained_model[1])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: test_detector(trained_model[1], [test_store], run), range(3)))
    assert len(before := read_result_files()) == 6
    run_until_killed('import mmram.apis.detector_testing as m; m.write_json = die', *flags)
    with simulate_full_disk():
        assert 'cannot be saved' in get_cli_error(*flags)
    assert read_result_files() == before and not list_hidden_files(run)
