import os
import runpy
import subprocess
import sys

import cv2
import numpy as np
import pytest
from analysis.degradations import DEGRADATION_LEVELS, build_degradation, run_robustness_sweep
from helpers import (
    INPUT_SIZE,
    REPOSITORY_ROOT,
    load_portraits,
    make_face_clip,
    make_face_store,
    make_panning_frames,
    make_portrait_frame,
    make_small_face,
    needs_retinaface,
    run_cli,
    write_video,
)

from mmram.apis import calibrate
from mmram.benchmarks import Listing
from mmram.detectors import CropRule, FunctionScorer
from mmram.media.images import write_png
from mmram.store.prepare import prepare_store
from mmram.utils.csv_io import read_csv_rows

RELEASED_EXPORT = REPOSITORY_ROOT / 'tests/released/0.2.1/export'


@pytest.fixture
def run_tool(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, 'argv', [name, *map(str, arguments)])
        runpy.run_path(str(REPOSITORY_ROOT / 'tools' / f'{name}.py'), run_name='__main__')
        return capsys.readouterr().out

    return run_script


def test_panels_have_four_columns_and_one_row_per_face(run_tool, trained_model, tmp_path):
    run_tool('browse_dataset', trained_model[0], '--faces', 3, '--out', tmp_path / 'samples.png')
    run_tool('plot_recovery', *trained_model, '--faces', 3, '--out', tmp_path / 'recovery.png')
    for name in ('samples.png', 'recovery.png'):
        assert [size // INPUT_SIZE for size in cv2.imread(str(tmp_path / name)).shape[:2]] == [3, 4]


def test_browse_dataset_draws_deepfake_views(run_tool, train_store, tmp_path):
    run_tool('browse_dataset', 'xception_ffpp', '--data', train_store, '--faces', 2, '--out', tmp_path / 'samples.png')
    assert [size // 299 for size in cv2.imread(str(tmp_path / 'samples.png')).shape[:2]] == [2, 2]


def test_tsne_plots_one_point_per_face_by_method(run_tool, trained_model, test_store, tmp_path, monkeypatch):
    saved_figures = []
    monkeypatch.setattr('analysis.tsne.save_figure', lambda figure, _: saved_figures.append(figure))
    run_tool('plot_tsne', trained_model[1], test_store, '--out', tmp_path / 'tsne.png')
    points_by_method = {group.get_label(): group.get_offsets() for group in saved_figures[0].axes[0].collections}
    assert {name: len(points) for name, points in points_by_method.items()} == {'real': 9, 'puppet': 6, 'swap': 6}
    assert points_by_method['real'].std() > 0


def test_robustness_sweep_writes_a_table_and_a_plot(run_tool, trained_model, test_store, tmp_path):
    table = run_tool('robustness', trained_model[1], test_store, '--compare', RELEASED_EXPORT, '--out', tmp_path)
    assert 'H.264' in table and table.count(', studio') == 2
    assert (tmp_path / 'robustness.png').exists()
    # Only the fakes are noisy, so a noise estimator separates the classes until a degradation masks the noise.
    clips = [make_face_clip(tmp_path / 'media', 2 * n, n % 2, 'test') for n in range(12)]
    for clip in clips[1::2]:
        image = cv2.imread(str(path := clip.source[0].file))
        cv2.imwrite(str(path), (image + np.random.default_rng(0).normal(0, 2, image.shape)).clip(0, 255).astype('u1'))
    prepare_store(Listing('noisy', clips, cropped=True), tmp_path / 'store', workers=1)
    noise = FunctionScorer(lambda faces: np.abs(np.diff(faces / 255, 2, axis=1)).mean(axis=(1, 2, 3)), CropRule(96))
    constant = FunctionScorer(lambda faces: np.full(len(faces), 0.5), CropRule(96))
    run_robustness_sweep({'noise': noise, 'constant': constant}, [tmp_path / 'store'], tmp_path)
    aucs = {'noise': [], 'constant': []}
    for _, row in read_csv_rows(tmp_path / 'robustness.csv', ['video_auc']):
        aucs[row['model']].append(float(row['video_auc']))
    assert aucs['noise'][0] == 100 and aucs['noise'][20] < 90 and aucs['constant'] == [50] * 26


@pytest.mark.parametrize('name', DEGRADATION_LEVELS)
def test_distortion_increases_with_the_level(name):
    clean = make_small_face(0)[0]
    errors = [cv2.norm(build_degradation(name, level)(clean, (0, 0, 0)), clean) for level in DEGRADATION_LEVELS[name]]
    assert errors[0] > 0 and errors == sorted(errors)


@needs_retinaface
def test_benchmark_measures_every_stage(run_tool, trained_model, tmp_path):
    write_video(tmp_path / 'a.mkv', make_panning_frames(make_portrait_frame(), 3))
    flags = ['--stages', 'prepare', 'pairs', 'train', 'score', '--steps', 2, '--cfg-options', 'optim_wrapper.rho=0.05']
    lines = run_tool('benchmark', trained_model[0], '--videos', tmp_path, *flags).splitlines()
    metrics = dict(line.rsplit(maxsplit=1) for line in lines[1:])
    metrics = {name: float(value) for name, value in metrics.items()}
    ratio = metrics['runner (images/s)'] / metrics['plain baseline (images/s)']
    assert metrics['runner / plain baseline'] == pytest.approx(ratio, abs=0.011)
    assert {'prepare / decoding', 'scoring (faces/s)', 'structure pair (ms)'} <= metrics.keys()


@pytest.mark.parametrize(('script', 'expected_arguments'), [('train', ['--work-dir', 'my run']), ('test', ['my run'])])
def test_slurm_scripts_preserve_arguments_with_spaces(tmp_path, script, expected_arguments):
    (tmp_path / 'srun').write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / 'srun').chmod(0o755)
    environment = os.environ | {'PATH': f'{tmp_path}:{os.environ["PATH"]}', 'GPUS': '16'}
    command = [REPOSITORY_ROOT / f'tools/slurm_{script}.sh', 'gpu', 'job', 'a.py', 'my run', '--amp']
    arguments = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert arguments[4:10] == ['--ntasks', '16', '--ntasks-per-node', '8', '--gres', 'gpu:8']
    assert arguments[arguments.index('a.py') :] == ['a.py', *expected_arguments, '--launcher', 'slurm', '--amp']


def test_job_array_scans_each_file_once(tmp_path):
    (tmp_path / 'sbatch').write_text(
        '#!/bin/bash\nwhile [ "$1" != /dev/stdin ]; do shift; done\nshift\nscript=$(cat)\n'
        'for task in 0 1; do SLURM_ARRAY_TASK_ID=$task bash -c "$script" job "$@"; done'
    )
    (tmp_path / 'sbatch').chmod(0o755)
    for index in range(4):
        write_png(tmp_path / f'my $(uploads)/{index}.png', make_small_face(index)[0])
    environment = os.environ | {'PATH': f'{tmp_path}:{os.environ["PATH"]}', 'PYTHON': sys.executable}
    command = [
        REPOSITORY_ROOT / 'tools/slurm_scan.sh',
        'cpu',
        '2',
        'my scan',
        RELEASED_EXPORT,
        'my $(uploads)',
        '--cropped',
    ]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True)
    assert sum(len((tmp_path / f'my scan/results-{n}-of-2.jsonl').read_text().splitlines()) for n in range(2)) == 4


def test_catches_reports_auc_and_flagged_percentages(run_tool, tmp_path):
    for index in range(8):  # inverted faces are flagged: three of the four fakes, and no real one
        face = make_small_face(701 + 2 * index)[0]
        write_png(tmp_path / f'{("fakes", "reals")[index // 4]}/{index}.png', 255 - face if index < 3 else face)
    for name in ('fakes', 'reals'):
        run_cli('predict', RELEASED_EXPORT, tmp_path / name, '--cropped', '--out', tmp_path / 'scans' / name)
    cells = run_tool('catches', '--set', tmp_path / 'scans/fakes', tmp_path / 'scans/reals').splitlines()[-1].split()
    assert cells[:3] == ['fakes', '4', '4'] and float(cells[3]) >= 75 and cells[-2:] == ['75', '0']


@needs_retinaface
def test_gpu_check_runs_on_cpu_and_updates_its_table(run_tool, trained_model, tmp_path):
    write_video(tmp_path / 'a.mkv', make_panning_frames(make_portrait_frame(), 3))
    (page := tmp_path / 'page.md').write_text((REPOSITORY_ROOT / 'docs/performance.md').read_text())
    config, checkpoint = trained_model
    flags = ['--config', config, '--model', checkpoint, '--videos', tmp_path, '--steps', 1, '--page', page]
    table = run_tool('check_gpu', '--device', 'cpu', *flags)
    assert 'verdicts that differ' in table
    assert 'crops that differ' in table and table.strip() in page.read_text() and page.read_text().startswith('# Perf')


def test_false_alarms_by_source_and_by_group(run_tool, checkpoint, tmp_path):
    # The two portraits' scores differ, so only one of the sources is flagged when it is held out.
    stores = [
        make_face_store(tmp_path / name, [(600 + 2 * n + offset,) for n in range(6)])
        for offset, name in enumerate('ab')
    ]
    calibrate(checkpoint, stores, fpr=0.4)
    rates = sorted(float(line.split()[-1]) for line in run_tool('false_alarms', checkpoint).splitlines()[-3:])
    assert rates[0] == 0 and rates[1] == pytest.approx(rates[2] / 2, abs=0.1) and rates[1] > 0
    assert 'too few samples remain' in run_tool('false_alarms', checkpoint, '--fpr', 0.25)
    (tmp_path / 'groups.csv').write_text('file,hat\nphotos/600,yes\nphotos/602,no\nphotos/604,no\n')
    groups = run_tool(
        'false_alarms', checkpoint, '--photos', stores[0], '--groups', tmp_path / 'groups.csv'
    ).splitlines()
    assert [line.split()[:3] for line in groups[-2:]] == [['hat:', 'no', '2'], ['hat:', 'yes', '1']]


@needs_retinaface
def test_suite_normalizes_photos_and_reports_each_auc_and_the_mean(run_tool, tmp_path, monkeypatch):
    """The fakes are darkened, except in uadfv, where the real videos are."""
    image = load_portraits()['collins'].image
    for index in range(15):
        for directory, size in (('stylegan2/real', 200), ('stylegan2/fake', 300), ('t2i/fake', 400)):
            photo = image[: size + index, 100 : 100 + size] // (1 + ('fake' in directory))
            write_png(tmp_path / directory / f'{index}.png', photo)
    classes = [
        f'{name}/{label}' for name in ('ffpp-c40', 'dfdc-crops', 'uadfv', 'lipsync') for label in ('real', 'fake')
    ]
    for index in range(9):
        names = [f'ffpp/original/00{index}', f'ffpp/Deepfakes/00{index}_999', *(f'{path}/{index}' for path in classes)]
        for name in names:
            frames = make_panning_frames(
                make_portrait_frame(width=160 + 2 * index) // (1 + (('fake' in name) != ('uadfv' in name))), 2
            )
            write_video(tmp_path / f'{name}.mkv', frames).rename(tmp_path / f'{name}.mp4')
    (tmp_path / 'darkness.py').write_text(
        'from mmram.detectors import CropRule, FunctionScorer\n'
        'scorer = FunctionScorer(lambda faces: 1 - faces.mean(axis=(1, 2, 3)) / 255, CropRule(8))'
    )
    monkeypatch.chdir(tmp_path)
    lines = run_tool(
        'suite', tmp_path, 'python:darkness:scorer', 'trivial', '--quick', '--work-dir', tmp_path / 'run'
    ).splitlines()
    rows = [line.split()[:2] for line in lines if line[:1].isalpha()]
    aucs = dict(rows[(first := [name for name, _ in rows].index('ffpp')) : first + 8])
    perfect = dict.fromkeys(['ffpp', 'ffpp-c40', 'dfdc-crops', 'lipsync', 'stylegan2', 't2i'], '100.0')
    assert aucs == perfect | {'uadfv': '0.0', 'Mean': '85.7'}
    assert {cv2.imread(str(path)).shape for path in (tmp_path / 'run/quick/levelled').rglob('*.png')} == {(160, 128, 3)}
