import json
import shutil
import subprocess

import numpy as np
import pytest
from helpers import get_cli_error, run_cli
from sklearn.metrics import roc_auc_score

from mmram.evaluation import ScoreRow, write_scores

LABELS = np.arange(60) % 2


@pytest.fixture
def detector_runs(tmp_path):
    """Return the flags for a weak detector with one run and a strong one with three seeds, and their AUCs."""
    rng, aucs = np.random.default_rng(0), {}
    for name, separation in (('weak', 0.5), ('0', 2), ('1', 2), ('2', 2)):
        scores = {dataset: rng.normal(separation * LABELS) for dataset in ('A', 'B&B')}
        aucs[name] = [100 * roc_auc_score(LABELS, values) for values in scores.values()]
        rows = (
            ScoreRow(dataset, str(index), 0, 0, LABELS[index], values[index])
            for dataset, values in scores.items()
            for index in range(60)
        )
        write_scores(tmp_path / f'{name}.csv', rows)
    return [
        '--detector',
        'Weak',
        tmp_path / 'weak.csv',
        '--detector',
        'Ours_1',
        *(tmp_path / f'{index}.csv' for index in '012'),
    ], aucs


def test_mean_spread_and_paired_difference(detector_runs, capsys):
    run_cli('evaluate', *detector_runs[0], '--json')
    leaderboard, aucs = json.loads(capsys.readouterr().out), detector_runs[1]
    means = [np.mean(aucs[seed]) for seed in '012']
    mean = leaderboard['Ours_1']['Mean']
    assert (mean['video_auc'], mean['spread']) == pytest.approx((np.mean(means), np.std(means, ddof=1)))
    assert mean['difference'] == pytest.approx(np.mean(means) - np.mean(aucs['weak']))
    assert 0 < mean['difference_interval'][0] < mean['difference'] and leaderboard['Weak']['A'][
        'difference_interval'
    ] == [
        0,
        0,
    ]


def test_best_of_each_column_is_bold(detector_runs, capsys):
    run_cli('evaluate', *detector_runs[0], '--format', 'markdown')
    weak, strong = (line for line in capsys.readouterr().out.splitlines() if line.startswith(('| Weak', '| Ours')))
    assert (weak.count('**'), strong.count('**'), strong.count('±')) == (0, 6, 3)


@pytest.mark.skipif(not shutil.which('pdflatex'), reason='pdflatex is not installed')
def test_latex_compiles(detector_runs, tmp_path, capsys):
    run_cli('evaluate', *detector_runs[0], '--format', 'latex')
    (tmp_path / 'a.tex').write_text(
        rf'\documentclass{{article}}\begin{{document}}{capsys.readouterr().out}\end{{document}}'
    )
    subprocess.run(['pdflatex', '-halt-on-error', 'a.tex'], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert (tmp_path / 'a.pdf').exists()


def test_runs_on_different_videos_are_rejected(detector_runs, tmp_path):
    (tmp_path / '2.csv').write_text((tmp_path / '2.csv').read_text().replace('A,7,', 'A,seven,'))
    assert "'A' differs" in get_cli_error('evaluate', *detector_runs[0])
