import json
import subprocess
import sys

import pytest

from mmram.benchmarks.protocols import DFF_METHODS, FFPP_METHODS, PROTOCOLS
from mmram.evaluation import ScoreRow, summarize
from mmram.evaluation.paper_results import PAPER_RESULTS


def summarize_as_json(rows):
    return json.loads(json.dumps(summarize(iter(rows))['set'], allow_nan=False))


def make_video_rows(real, fake):
    return [
        ScoreRow('set', f'{label}/{index}', None if score is None else 0, None, label, score)
        for label, scores in enumerate((real, fake))
        for index, score in enumerate(scores)
    ]


def test_unscored_videos_stay_in_the_video_auc_at_one_half():
    rows = [
        *make_video_rows([0.1, 0.6], [0.9, None]),
        ScoreRow('set', 'broken', None, None, 0, None, status='unreadable'),
    ]
    summary = summarize_as_json(rows)
    assert summary['video_auc'] == pytest.approx(100 * 4.5 / 6)
    assert (summary['video_auc_scored_only'], summary['frame_auc'], summary['fp']) == (100, 100, 50)
    assert summary['counts'] == {
        'real': {'found': 3, 'expected': None, 'no_face': 0, 'unreadable': 1, 'frames': 2},
        'fake': {'found': 2, 'expected': None, 'no_face': 1, 'unreadable': 0, 'frames': 1},
    }


def test_logits_have_no_fp_and_put_unscored_videos_at_the_median():
    summary = summarize_as_json(make_video_rows([-9, -8], [-2, -1, None]))
    assert (summary['probabilities'], summary['fp'], summary['unscored_at']) == (False, None, -5)


def test_real_videos_alone_have_fp_and_no_auc():
    summary = summarize_as_json(make_video_rows([0.2, 0.5, 0.5, 0.7], []))
    assert summary['fp'] == 25
    assert {summary[key] for key in ('video_auc', 'frame_auc', 'video_auc_interval', 'ap', 'eer')} == {None}


@pytest.mark.parametrize(('real', 'fake'), [([], [0.2, 0.9]), ([None, None], [None, None]), ([None, None], [0.2, 0.9])])
def test_without_real_frames_there_is_no_frame_level_metric(real, fake):
    summary = summarize_as_json(make_video_rows(real, fake))
    assert {summary[key] for key in ('frame_auc', 'fp', 'video_auc_scored_only')} == {None}


def test_video_level_scores_give_no_frame_metrics():
    summary = summarize_as_json(row._replace(frame=None) for row in make_video_rows([0.1, 0.6], [0.9, 0.8]))
    assert (summary['video_auc'], summary['frame_auc'], summary['fp']) == (100, None, None)


def test_each_method_is_scored_against_all_reals_with_equal_weight(make_rows):
    rows = make_rows(fakes=[('swap', 3), ('', 20)])
    summary = summarize_as_json(rows)
    for key in ('video_auc', 'frame_auc'):
        separate_aucs = [
            summarize_as_json(row for row in rows if not row.label or row.method == name)[key] for name in ('swap', '')
        ]
        assert [summary['methods'][name][key] for name in ('swap', 'unnamed')] == pytest.approx(separate_aucs)
        assert summary['method_average'][key] == pytest.approx(sum(separate_aucs) / 2)


def test_order_of_the_rows_changes_nothing(make_rows):
    assert summarize_as_json(make_rows()) == summarize_as_json(reversed(make_rows()))


@pytest.mark.parametrize(
    ('protocol', 'fakes', 'partial', 'paper'),
    [
        ('celebdf-v2-test', 340, False, {'table': 1, 'video_auc': 95.5}),
        ('celebdf-v2-test', 339, True, None),
        ('celebdf-v2-test', 341, False, None),
        ('celebdf-v2-test+8-frames', 340, False, None),
        ('celebdf-v2-test+8-frames', 339, True, None),
        ('deepfakebench-celebdf-v2-test', 340, False, None),
        ('', 340, False, None),
    ],
)
def test_paper_result_requires_its_protocol_and_the_complete_dataset(make_rows, protocol, fakes, partial, paper):
    summary = summarize_as_json(make_rows(178, [('', fakes)], protocol))
    assert (summary['partial'], summary['paper']) == (partial, paper)


def test_paper_results_use_the_protocol_and_method_names_of_the_readers():
    assert PAPER_RESULTS.keys() <= PROTOCOLS.keys() - {'dfdc-test'}
    assert tuple(PAPER_RESULTS['ffpp-c23-test']['methods']) == FFPP_METHODS
    assert tuple(PAPER_RESULTS['dff']['methods']) == DFF_METHODS


def test_evaluation_imports_no_torch_opencv_or_mmengine():
    code = 'import sys, mmram.evaluation; print(*{"torch", "cv2", "mmengine"} & sys.modules.keys())'
    assert subprocess.check_output([sys.executable, '-c', code], text=True).split() == []
