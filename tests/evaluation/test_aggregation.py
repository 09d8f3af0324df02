import math

import pytest

from mmram.errors import InputError
from mmram.evaluation import ScoreRow, compute_frame_scores, compute_video_score, group_scores_by_dataset


def test_frame_score_is_max_of_faces_and_video_score_is_mean_of_frames():
    faces = [(7, -0.25), (0, 0.75), (7, -1.0), (0, 0.5), (0, 0.125)]
    assert compute_frame_scores(iter(faces)) == {0: 0.75, 7: -0.25}
    assert compute_video_score(iter(faces)) == 0.25


def test_video_with_one_faceless_frame_is_scored():
    rows = [ScoreRow('set', 'a', 0, 0, 1, None, status='no_face'), ScoreRow('set', 'a', 1, 0, 1, 0.9)]
    scored = group_scores_by_dataset(rows)['set']
    assert (scored.statuses.tolist(), scored.video_scores.tolist()) == (['ok'], [0.9])


@pytest.mark.parametrize(
    ('change', 'cause'),
    [({'score': math.nan}, 'diverged'), ({'label': 0}, 'both real and fake'), ({'protocol': 'dff'}, 'two protocols')],
)
def test_in_memory_rows_are_validated(change, cause):
    row = ScoreRow('set', 'a', 0, 0, 1, 0.9)
    with pytest.raises(InputError, match=cause):
        group_scores_by_dataset([row, row._replace(frame=1, **change)])
