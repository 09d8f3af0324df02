import pytest

from mmram.errors import InputError
from mmram.evaluation import compare_runs, format_comparison, group_scores_by_dataset, summarize


def compare_rows(a, b):
    return compare_runs(group_scores_by_dataset(a)['set'], group_scores_by_dataset(b)['set'])


def test_run_does_not_differ_from_itself(make_rows):
    difference = compare_rows(make_rows(), reversed(make_rows()))['difference']
    assert difference['video_auc_interval'] == difference['frame_auc_interval'] == [0, 0]


def test_paired_interval_excludes_zero_where_separate_intervals_overlap(make_rows):
    a = make_rows(40, [('', 40)])
    b = [row._replace(score=row.score + 0.04 * row.label) for row in a]
    comparison = compare_rows(a, b)
    before, after = summarize(a)['set'], summarize(b)['set']
    assert comparison['difference']['video_auc'] == pytest.approx(after['video_auc'] - before['video_auc'])
    assert after['video_auc_interval'][0] < before['video_auc_interval'][1]
    assert comparison['difference']['video_auc_interval'][0] > 0


def test_methods_of_one_run_apply_to_both(make_rows):
    with_methods = make_rows(fakes=[('swap', 6), ('puppet', 6)])
    without_methods = [row._replace(method='') for row in with_methods]
    for comparison in (compare_rows(with_methods, without_methods), compare_rows(without_methods, with_methods)):
        methods = comparison['difference']['methods']
        assert {name: metrics['video_auc'] for name, metrics in methods.items()} == {'swap': 0, 'puppet': 0}


def test_different_videos_are_rejected(make_rows):
    with pytest.raises(InputError, match=r"1 only in A, such as '0//12.mp4'; 2 only in B"):
        compare_rows(make_rows(13), make_rows(fakes=[('', 14)]))


def test_different_labels_are_rejected(make_rows):
    with pytest.raises(InputError, match='disagree on 24 of the labels'):
        compare_rows(make_rows(), [row._replace(label=1 - row.label) for row in make_rows()])


def test_other_differences_between_the_runs_are_stated(make_rows):
    a = make_rows(protocol='wdf-test')
    b = [row._replace(protocol='wdf-test+1-frames') for row in a if row.frame == 0]
    b[0] = b[0]._replace(frame=None, score=None, status='no_face')
    text = format_comparison({'set': compare_rows(a, b)}, ('old.csv', 'new.csv'), 'markdown')
    for statement in ('set (partial)', 'B is new.csv', 'in B, unscored', 'protocols differ', '48 in A, 23 in B'):
        assert statement in text
