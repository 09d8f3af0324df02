import io
import re
import subprocess
import tracemalloc
from contextlib import chdir

import numpy as np
import pytest
from helpers import (
    get_cli_error,
    make_panning_frames,
    make_portrait_frame,
    make_small_face,
    needs_ffmpeg,
    needs_retinaface,
    read_json_lines,
    run_cli,
    run_ffmpeg,
    write_video,
)
from PIL import Image

from mmram.apis import DeepfakeInferencer, load_config, test
from mmram.errors import InputError
from mmram.evaluation import group_scores_by_dataset, read_scores
from mmram.media.images import write_png
from mmram.reporting.results import Result
from mmram.utils.csv_io import read_csv_rows
from mmram.utils.fileio import compute_sha256


@pytest.fixture
def interview(tmp_path):
    return write_video(
        tmp_path / 'set/real/interview.mkv',
        make_panning_frames(np.hstack([make_portrait_frame('hopper'), make_portrait_frame('collins')]), 6),
    )


@needs_retinaface
def test_predict_and_test_give_a_video_one_score(tmp_path, trained_model, interview, capsys):
    run_cli('prepare', 'folder', tmp_path / 'set', '--split', 'test', '--frames', 4, '--out', tmp_path / 'store')
    test(load_config(trained_model[0], {'work_dir': str(tmp_path)}), trained_model[1], [tmp_path / 'store'])
    [expected] = group_scores_by_dataset(read_scores(tmp_path / 'scores.csv'))['set'].video_scores
    capsys.readouterr()
    run_cli('predict', trained_model[1], tmp_path / 'set', '--frames', 4, '--json')
    [result] = read_json_lines(capsys)
    assert result['score'] == pytest.approx(expected, abs=1e-5)
    assert [(person['person'], person['frames']) for person in result['people']] == [(1, 4), (2, 4)]
    assert result['verdict'] is None and 'mmram calibrate' in result['reason']


@needs_ffmpeg
@needs_retinaface
def test_a_remuxed_copy_and_an_array_score_the_same(tmp_path, trained_model, interview):
    run_ffmpeg('-i', interview, '-c', 'copy', tmp_path / 'copy.avi')
    rgb = np.stack(make_panning_frames(np.hstack([make_portrait_frame('hopper'), make_portrait_frame('collins')]), 6))
    inferencer = DeepfakeInferencer(trained_model[1])
    results = inferencer([interview, tmp_path / 'copy.avi', rgb[..., ::-1]]) + inferencer(rgb, channel_order='rgb')
    assert len({result['score'] for result in results}) == 1 and results[0]['status'] == 'ok'


def test_no_face_and_unreadable_are_outcomes_and_never_scores(tmp_path, trained_model, capsys):
    write_png(tmp_path / 'a.png', np.zeros((90, 90, 3), np.uint8))
    (tmp_path / 'b.mp4').write_text('not a video')
    write_png(tmp_path / 'c.png', make_portrait_frame(width=512))
    (tmp_path / '._c.png').write_text('metadata')
    run_cli('predict', trained_model[1], tmp_path, '--detector', 'hog', '--json')
    outcomes = [(result['status'], result['score'] is None) for result in read_json_lines(capsys)]
    assert outcomes == [('unreadable', True), ('no_face', True), ('unreadable', True), ('ok', False)]
    assert 'no local file' in get_cli_error('predict', trained_model[1], tmp_path / 'd.mp4')


def test_a_pillow_image_scores_as_its_file_does(tmp_path, trained_model):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(make_small_face(0)[0]).rotate(90, expand=True).save(path := tmp_path / 'a.png', exif=exif)
    inputs = [path, Image.open(path), Image.fromarray(make_small_face(0)[0]).convert('RGBA')]
    results = DeepfakeInferencer(trained_model[1])(inputs, cropped=True)
    assert len({result['score'] for result in results}) == 1 and results[0]['status'] == 'ok'
    assert [result['path'] for result in results] == [str(path), str(path), None]


def test_an_array_of_floats_is_rejected(trained_model):
    with pytest.raises(InputError, match='uint8'):
        DeepfakeInferencer(trained_model[1])(np.zeros((64, 64, 3)))


def test_memory_does_not_grow_with_the_frames_that_are_examined(tmp_path, trained_model):
    inferencer, image, peaks = DeepfakeInferencer(trained_model[1]), make_portrait_frame(width=256), []
    for length in (40, 400):
        video = write_video(tmp_path / f'{length}.mkv', make_panning_frames(image, length))
        tracemalloc.start()
        assert len(inferencer(video, cropped=True, every=0.1)[0]['frames']) == length
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # How many frames are in flight at the peak depends on the threads, but never on the length.
    assert peaks[1] - peaks[0] < 60 * image.nbytes


def test_the_report_is_self_contained_and_escapes_file_names(tmp_path, trained_model):
    video = write_video(tmp_path / 'a.mkv', make_panning_frames(make_small_face(0)[0][:96], 5)).rename(
        tmp_path / '<script>{{7*7}}.mp4'
    )
    (tmp_path / '"><img src=x>.png').touch()
    run_cli(
        'predict', trained_model[1], video, tmp_path / '"><img src=x>.png', '--cropped', '--report', tmp_path / 'report'
    )
    [page] = (path.read_text() for path in (tmp_path / 'report').iterdir())
    assert '&lt;script&gt;{{7*7}}.mp4' in page and '<script' not in page and '<img src=x' not in page
    assert page.count('<circle') == 5 and page.count('data:image/jpeg') == 1 + 1 + 6  # frame, person, heatmaps
    assert compute_sha256(video) in page
    assert all(link.startswith(('#', 'data:')) for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_every_result_has_every_key_and_no_input_ends_the_run(tmp_path, trained_model, capsys):
    (tmp_path / 'empty').mkdir()
    write_png(tmp_path / '=photo.png', make_small_face(0)[0])
    video = write_video(tmp_path / 'video.mkv', make_panning_frames(make_small_face(0)[0][:96], 5))
    with chdir(tmp_path):
        run_cli(
            'predict',
            trained_model[1],
            'empty',
            '=photo.png',
            video,
            '--cropped',
            '--json',
            '--csv',
            'out.csv',
            '--report',
            '.',
        )
    results = read_json_lines(capsys)
    assert [result['status'] for result in results] == ['unreadable', 'ok', 'ok']
    assert all(list(result) == list(Result.__annotations__) and result['model'] == 'epoch_1.pth' for result in results)
    assert (results[2]['duration'], [frame['time'] for frame in results[2]['frames']]) == (0.5, [0, 0.1, 0.2, 0.3, 0.4])
    rows = [row for _, row in read_csv_rows(tmp_path / 'out.csv', ['path'])]
    assert [(row['path'], row['score']) for row in rows] == [
        (result['path'], str(result['score'] or '')) for result in results
    ]
    assert "'=photo.png" in (tmp_path / 'out.csv').read_text()
    assert 'no image or video' in (tmp_path / 'report.html').read_text()
    assert 'not replaced' in get_cli_error('predict', trained_model[1], video, '--csv', tmp_path / '=photo.png')


def test_bytes_and_open_files_score_as_their_path_does(tmp_path, trained_model):
    video = write_video(tmp_path / 'video.mkv', make_panning_frames(make_small_face(0)[0][:96], 5))
    write_png(photo := tmp_path / 'photo.png', make_small_face(0)[0])
    for path in (video, photo):
        with path.open('rb') as file, subprocess.Popen(['cat', path], stdout=subprocess.PIPE) as pipe:
            inputs = [path, path.read_bytes(), io.BytesIO(path.read_bytes()), file, pipe.stdout]
            results = DeepfakeInferencer(trained_model[1])(inputs, cropped=True)
        assert len({result['score'] for result in results}) == 1 and results[0]['status'] == 'ok'
        assert [result['path'] for result in results] == [str(path), None, None, str(path), None]


@pytest.mark.parametrize(
    ('options', 'times'),
    [
        (dict(every=1), [0, 1, 2]),
        (dict(start=1, end=2, frames=3), [1, 1.5, 2]),
        (dict(start=2.5, every=0.2), [2.5, 2.7, 2.9]),
        (dict(start=9), []),
    ],
)
def test_start_end_and_every_select_the_frames(trained_model, options, times):
    [result] = DeepfakeInferencer(trained_model[1])(
        np.stack([make_small_face(0)[0]] * 30), cropped=True, fps=10, **options
    )
    assert [frame['time'] for frame in result['frames'] or ()] == times
    assert times or '--start' in result['reason']


def test_a_mistyped_model_is_not_replaced_by_the_shipped_one(tmp_path):
    write_png(tmp_path / 'a.png', make_portrait_frame())
    for name in ('run/epoch_9.pth', 'my-export'):
        assert f'There is no {name}' in get_cli_error('predict', name, tmp_path / 'a.png')
