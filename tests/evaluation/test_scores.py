import numpy as np
import pytest

from mmram.errors import InputError
from mmram.evaluation import ScoreRow, read_scores, write_scores

HEADER = 'dataset,video,frame,face,label,score\n'


@pytest.fixture
def read_csv_text(tmp_path):
    def read_csv_text(text):
        path = tmp_path / 'scores.csv'
        path.write_bytes(text.encode())
        return read_scores(path)

    return read_csv_text


def test_rows_round_trip_exactly(tmp_path):
    nearly_one = np.nextafter(np.float32(1), np.float32(0))
    rows = [
        ScoreRow('set', '=a, "b".mp4', 0, 0, 1, nearly_one, 'dff', 'insight', 'ok'),
        ScoreRow('set', '=a, "b".mp4', 0, 1, 1, -1e-30, 'dff', 'insight', 'ok'),
        ScoreRow('set', 'é/c.mp4', None, None, 0, None, 'dff', '', 'unreadable'),
    ]
    write_scores(tmp_path / 'scores.csv', iter(rows))
    assert read_scores(tmp_path / 'scores.csv') == [rows[0]._replace(score=float(nearly_one)), *rows[1:]]


@pytest.mark.parametrize(
    'text',
    [
        HEADER + 'set,a,3,0,1,0.75\nset,b,,,0,\n',
        '\ufeffMy run\r\n\r\nDataset;Video;Frame;Face;Label;Score\r\nset;a;3;0;FAKE;0,75\r\n;;;;;\r\nset;b;;;Real;\r\n',
        ',' + HEADER + '0,set,a,3.0,0.0,1.0,7.5e-01\n1,set,b,,,0.0,\n',
        'score\tlabel\tface\tframe\tvideo\tdataset\n0.75\t1\t0\t3\ta\tset\n\t0\t\t\tb\tset\n',
    ],
    ids=['clean', 'spreadsheet', 'pandas', 'tabs'],
)
def test_csv_dialects_give_the_same_rows(read_csv_text, text):
    assert read_csv_text(text) == [
        ScoreRow('set', 'a', 3, 0, 1, 0.75),
        ScoreRow('set', 'b', None, None, 0, None, '', '', 'no_face'),
    ]


def test_video_level_scores_are_accepted(read_csv_text):
    assert read_csv_text('video,label,score\na,fake,-2.5\n') == [ScoreRow('unnamed', 'a', None, None, 1, -2.5)]


def test_datasets_may_share_the_name_of_a_video(read_csv_text):
    assert len(read_csv_text(HEADER + 'one,a,0,0,0,0.1\ntwo,a,0,0,1,0.9\n')) == 2


@pytest.mark.parametrize(
    ('row', 'cause'),
    [
        ('set,b,0,0,1,NaN', "score is 'NaN'"),
        ('set,b,0,0,1,-inf', "score is '-inf'"),
        ('set,b,0,0,1,93%', "score is '93%'"),
        ('set,b,0,0,1,0,93', '7 cells'),
        ('set,b,0,0,2,0.5', "label is '2'"),
        ('set,b,1.5,0,1,0.5', "frame is '1.5'"),
        ('set,,0,0,1,0.5', 'video is empty'),
        (',b,0,0,1,0.5', 'dataset is empty'),
        ('set,a,1,0,0,0.5', 'another label on line 2'),
        ('set,a,0,0,1,0.5', 'repeats the video, frame and face of line 2'),
        ('set,a,0,,1,0.5', 'repeats the video, frame and face of line 2'),
        ('set,a,,,1,', 'with and without a frame'),
    ],
)
def test_bad_row_is_rejected_by_line(read_csv_text, row, cause):
    with pytest.raises(InputError, match=f'line 3: .*{cause}'):
        read_csv_text(f'{HEADER}set,a,0,0,1,0.9\n{row}\n')


@pytest.mark.parametrize(
    ('row', 'cause'),
    [
        ('b,0,1,,dff,x,ok', "status is 'ok'"),
        ('b,0,1,0.5,dff,x,no_face', "status is 'no_face'"),
        ('b,0,1,0.5,ffhq,x,ok', "protocol 'ffhq' here and 'dff' on line 2"),
        ('a,1,1,0.5,dff,y,ok', 'another method on line 2'),
    ],
)
def test_inconsistent_optional_columns_are_rejected(read_csv_text, row, cause):
    with pytest.raises(InputError, match=f'line 3: .*{cause}'):
        read_csv_text(f'video,frame,label,score,protocol,method,status\na,0,1,0.9,dff,x,ok\n{row}\n')


def test_file_without_scores_is_rejected(read_csv_text):
    with pytest.raises(InputError, match='no scores'):
        read_csv_text(HEADER)
