import argparse
import csv
import json
from pathlib import Path

import pytest

from mmram.cli import evaluate
from mmram.errors import InputError
from mmram.evaluation import ScoreRow, write_scores
from mmram.reporting.csv_report import COLUMNS


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch, capsys):
    """Run the command beside good.csv, with the datasets one and two, and poor.csv, with one alone."""
    monkeypatch.chdir(tmp_path)
    write_score_file('good.csv', ['one', 'two'], [0.1, 0.2, 0.8, 0.9])
    write_score_file('poor.csv', ['one'], [0.1, 0.8, 0.2, 0.9])

    def run_evaluate(command):
        parser = argparse.ArgumentParser()
        evaluate.add_arguments(parser)
        evaluate.run(parser.parse_args(command.split()))
        return capsys.readouterr()

    return run_evaluate


def write_score_file(name, datasets, scores):
    rows = [
        ScoreRow(dataset, f'{index}.mp4', 0, 0, int(index > 1), score)
        for dataset in datasets
        for index, score in enumerate(scores)
    ]
    write_scores(Path(name), rows)


def parse_video_aucs(output):
    return {key: summary['video_auc'] for key, summary in json.loads(output.out).items()}


def test_json_is_keyed_by_dataset(run_evaluate):
    assert (
        parse_video_aucs(run_evaluate('good.csv --json'))
        == parse_video_aucs(run_evaluate('good.csv --format json'))
        == {'one': 100, 'two': 100}
    )


def test_dataset_in_two_files_is_keyed_by_file(run_evaluate):
    assert parse_video_aucs(run_evaluate('good.csv poor.csv --json')) == {
        'one (good.csv)': 100,
        'one (poor.csv)': 75,
        'two': 100,
    }


@pytest.mark.parametrize(
    ('flags', 'start'), [('', 'AUC'), ('--format markdown', '**AUC'), ('--format latex', r'\begin{center}')]
)
def test_formats(run_evaluate, flags, start):
    assert run_evaluate(f'poor.csv {flags}').out.startswith(start)


def test_compare_subtracts_the_first_and_names_what_it_leaves_out(run_evaluate):
    output = run_evaluate('poor.csv good.csv --compare --json')
    assert json.loads(output.out)['one']['difference']['video_auc'] == 25
    assert "'two' is only in good.csv" in output.err
    assert '+25.00' in run_evaluate('poor.csv good.csv --compare').out


def test_plots_leave_standard_output_to_the_results(run_evaluate):
    output = run_evaluate('poor.csv --json --plot plots')
    assert parse_video_aucs(output) == {'one': 75}
    assert {path.name for path in Path('plots').iterdir()} == {'roc.png', 'histograms.png'}
    assert 'roc.png' in output.err


@pytest.fixture
def figures(monkeypatch):
    saved = {}
    monkeypatch.setattr(
        'mmram.visualization.curves.save_figure', lambda figure, path: saved.update({path.stem: figure})
    )
    return saved


def get_legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_curves_are_named_by_what_distinguishes_their_files(run_evaluate, figures):
    for name in ('rae', 'sbi'):
        write_score_file(f'runs/{name}/scores.csv', ['one'], [0.1, 0.2, 0.8, 0.9])
    run_evaluate('runs/rae/scores.csv runs/sbi/scores.csv --plot plots')
    assert get_legend(figures['roc']) == ['100.0  one (rae)', '100.0  one (sbi)']


def test_detectors_are_plotted_under_their_names_with_the_mean_auc_of_their_runs(run_evaluate, figures):
    write_score_file('best.csv', ['one'], [0.1, 0.2, 0.8, 0.9])
    run_evaluate('--detector SBI poor.csv --detector RAE poor.csv best.csv --plot plots')
    assert get_legend(figures['roc']) == ['75.0  SBI', '87.5  RAE']
    assert [axes.get_title() for axes in figures['histograms'].axes] == [
        'SBI: one',
        'RAE, run 1: one',
        'RAE, run 2: one',
    ]


def test_pdf_plot_has_no_type_3_font(run_evaluate):
    run_evaluate('--detector RAE good.csv --plot plots --plot-format pdf')
    content = Path('plots/roc.pdf').read_bytes()
    assert content.startswith(b'%PDF') and b'/Type3' not in content


def test_csv_of_predict_is_ranked_by_suspicion(run_evaluate):
    rows = [
        dict(path='a.mp4', status='ok', score=0.8, suspicion=0.2, label='real'),
        dict(path='b.mp4', status='ok', score=0.3, suspicion=0.9, label='fake'),
        dict(path='c.mp4', status='ok', score=0.1, reason_code='too_small', label='fake'),
        dict(path='d.mp4', status='error', label='real'),
    ]
    with Path('scan.csv').open('w', encoding='utf-8-sig', newline='') as file:
        (writer := csv.DictWriter(file, [*COLUMNS, 'label'], extrasaction='ignore')).writeheader()
        writer.writerows(rows)
    [summary] = json.loads(run_evaluate('scan.csv --json').out).values()
    assert (summary['video_auc_scored_only'], summary['video_auc']) == (100, 87.5)
    assert (summary['counts']['fake']['no_face'], summary['counts']['real']['unreadable']) == (1, 1)


@pytest.mark.parametrize(
    ('content', 'cause'),
    [
        ('path,label,score\na.mp4,1,0.5', "'video' is missing .found: path, label, score"),
        ('path,label,score,suspicion,reason_code\na.mp4,1,0.5,,no_threshold', 'mmram calibrate'),
        ('path,label,score,suspicion,status\na.mp4,1,,,pending', 'unfinished'),
        ('path,label,score,suspicion\na.mp4,,0.5,0.5', 'line 2'),
    ],
)
def test_csv_that_cannot_be_ranked_is_rejected(run_evaluate, content, cause):
    Path('scan.csv').write_text(content)
    with pytest.raises(InputError, match=cause):
        run_evaluate('scan.csv')


@pytest.mark.parametrize(
    ('command', 'cause'),
    [
        ('good.csv --compare', 'takes two'),
        ('good.csv ./good.csv', 'given twice'),
        ('poor.csv other.csv --compare', 'No dataset is in both'),
        ('good.csv other.csv --compare', r"'two' in good.csv \(A\) and other.csv \(B\).*different videos"),
    ],
)
def test_invalid_arguments_are_rejected(run_evaluate, command, cause):
    write_score_file('other.csv', ['two'], [0.1, 0.2, 0.8])
    with pytest.raises(InputError, match=cause):
        run_evaluate(command)
