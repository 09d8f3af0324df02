import re

from mmram.benchmarks.protocols import FFPP_METHODS
from mmram.evaluation import ScoreRow, format_table, summarize


def format_on_one_line(summaries):
    return ' '.join(format_table(summaries).split())


def test_table_2_fits_80_columns_and_notes_the_training_data(make_rows):
    summaries = summarize(make_rows(140, [(name, 140) for name in FFPP_METHODS], 'ffpp-c23-test', 'FF++'))
    text = format_table(summaries)
    assert max(map(len, text.splitlines())) <= 80
    assert re.search(r"Frame AUC +Paper's$", text, re.MULTILINE)
    assert re.search(r'^FF\+\+ +NeuralTextures .* 97.6 video$', text, re.MULTILINE)
    assert re.search(r'^FF\+\+ +average .* 98.9 video$', text, re.MULTILINE)
    assert 'trained with real deepfakes' in format_on_one_line(summaries)


def test_partial_dataset_is_tagged_in_its_row(make_rows):
    text = format_on_one_line(summarize(make_rows(protocol='celebdf-v2-test')))
    assert 'set (partial)' in text
    assert '12/178 12/340' in text
    assert "Paper's" not in text


def test_leak_is_marked_and_counted(make_rows):
    summaries = summarize(make_rows())
    summaries['set']['trained_on'] = 0
    assert 'leak' not in format_on_one_line(summaries)
    summaries['set']['trained_on'] = 5
    assert 'set (leak)' in format_on_one_line(summaries)
    assert 'trained on 5 of these 24 clips' in format_on_one_line(summaries)


def test_unscored_videos_are_shown_with_the_auc_without_them(make_rows):
    scored_only_auc = summarize(make_rows())['set']['video_auc']
    text = format_on_one_line(
        summarize([*make_rows(), ScoreRow('set', 'broken', None, None, 1, None, status='unreadable')])
    )
    assert f'set 12 13 1 {scored_only_auc:.1f}' in text
    assert '(1 fake unreadable) count as 0.5' in text


def test_missing_metric_is_explained(make_rows):
    assert 'only one class' in format_on_one_line(summarize(make_rows(fakes=[])))
    assert 'outside 0 to 1' in format_on_one_line(summarize(row._replace(score=row.score - 1) for row in make_rows()))
    assert 'frame number' in format_on_one_line(
        summarize(row._replace(frame=None) for row in make_rows() if not row.frame)
    )
