from itertools import islice

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mmram.evaluation import group_scores_by_dataset, summarize
from mmram.evaluation.bootstrap import bootstrap_auc, bootstrap_fpr, generate_resample_weights


def test_replicates_match_scikit_learn_on_repeated_videos(make_rows):
    scored = group_scores_by_dataset(make_rows(fakes=[('swap', 9), ('puppet', 14)]))['set']
    replicates, fp = bootstrap_auc(scored), bootstrap_fpr(scored)
    levels = {
        'video_auc': (scored.video_scores, np.arange(len(scored.names))),
        'frame_auc': (scored.frame_scores, scored.frame_video_indices),
    }
    for row, weights in enumerate(islice(generate_resample_weights(scored.labels), 10)):
        for key, level in levels.items():
            scores, videos = (np.repeat(array, weights[level[1]].astype(int)) for array in level)
            labels, methods = scored.labels[videos], scored.methods[videos]
            for column, excluded_methods in enumerate([[], ['swap'], ['puppet']]):
                is_included = ~np.isin(methods, excluded_methods)
                assert replicates[key][row, column] == pytest.approx(
                    100 * roc_auc_score(labels[is_included], scores[is_included])
                )
            if key == 'frame_auc':
                assert fp[row] == pytest.approx(100 * np.mean(scores[labels == 0] > 0.5))


def test_each_class_keeps_its_size():
    labels = np.array([0, 1, 1, 0, 1])
    assert {tuple(np.bincount(labels, weights)) for weights in generate_resample_weights(labels)} == {(2, 3)}


def test_interval_width_matches_delong(make_rows):
    rows = make_rows(200, [('', 200)])
    real, fake = np.split(group_scores_by_dataset(rows)['set'].video_scores, 2)
    wins = (np.sign(fake[:, None] - real) + 1) / 2
    standard_error = 100 * np.sqrt((wins.mean(0).var() + wins.mean(1).var()) / 200)
    low, high = summarize(rows)['set']['video_auc_interval']
    assert high - low == pytest.approx(2 * 1.96 * standard_error, rel=0.1)


def test_copies_of_a_frame_do_not_narrow_the_interval(make_rows):
    rows = [row for row in make_rows() if row.frame == 0]
    summary = summarize(row._replace(frame=frame) for row in rows for frame in range(8))['set']
    assert summary['frame_auc_interval'] == pytest.approx(summary['video_auc_interval'])


def test_class_of_one_video_gets_no_interval(make_rows):
    summary = summarize(make_rows(real=1))['set']
    assert summary['video_auc'] is not None
    assert summary['video_auc_interval'] is None
