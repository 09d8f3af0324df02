"""The keys of a result: findings, reason codes, pages and partly examined files."""

import math

import numpy as np
import pytest
from brightness_model import create_face, create_inferencer
from helpers import REPOSITORY_ROOT, write_video
from PIL import Image

from mmram import __version__
from mmram.apis import DeepfakeInferencer
from mmram.errors import InputError

ARRAY_OPTIONS = dict(cropped=True, channel_order='rgb')


def write_tiff(path, pages):
    first, *others = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=others)
    return path


@pytest.mark.parametrize('finding', [None, 'altered', 'generated'])
def test_finding_names_the_output_that_flagged_the_person(finding):
    face = create_face(finding)
    image, video = create_inferencer()([face, np.stack([face] * 20)], fps=10, **ARRAY_OPTIONS)
    for result in (image, video):
        assert result['verdict'] == ('fake' if finding else 'not_flagged') and result['reason_code'] is None
        assert [person['finding'] for person in result['people']] == [finding]
    assert [segment['finding'] for segment in video['segments']] == [finding] * bool(finding)


def test_each_reason_has_a_code(tmp_path):
    inferencer, face = create_inferencer(), create_face()
    results = {
        'too_small': inferencer(face[::3, ::3], **ARRAY_OPTIONS),
        'too_blurred': inferencer(np.full_like(face, 200), **ARRAY_OPTIONS),
        'empty_range': inferencer(np.stack([face] * 3), start=9, **ARRAY_OPTIONS),
        'no_face': inferencer(np.zeros_like(face)),
        'no_media': inferencer(tmp_path),
        'not_found': inferencer(tmp_path / 'missing.png'),
    }
    inferencer.calibration = inferencer.model.load_calibration()
    results['no_threshold'] = inferencer(face, **ARRAY_OPTIONS)
    for expected, [result] in results.items():
        assert (result['verdict'], result['reason_code']) == (None, expected) and result['reason']
        assert all(person['reason_code'] == expected for person in result['people'] or ())


@pytest.mark.parametrize(
    ('size', 'finding', 'frame_count', 'has_note'),
    [(79, None, 1, True), (80, None, 1, False), (79, 'altered', 1, False), (79, None, 4, False), (40, None, 1, False)],
)
def test_a_small_unflagged_face_in_an_image_gets_a_note(size, finding, frame_count, has_note):
    frames = np.stack([create_face(finding)[:size, :size]] * frame_count)
    [result] = create_inferencer()(frames, **ARRAY_OPTIONS)
    assert result['verdict'] == (None if size < 48 else 'fake' if finding else 'not_flagged')
    assert any('too small to clear (under 80 pixels)' in note for note in result['notes']) == has_note


def test_every_result_names_the_model_and_the_version():
    inferencer = DeepfakeInferencer(REPOSITORY_ROOT / 'tests/released/0.1.0/export')
    results = inferencer([create_face(), b'no image'], **ARRAY_OPTIONS)
    assert [result['status'] for result in results] == ['ok', 'unreadable']
    assert {(result['model_sha256'], result['version']) for result in results} == {
        (inferencer.model.identity, __version__)
    }
    assert len(inferencer.model.identity) == 64 and inferencer.model.identity != inferencer.model.sha256


@pytest.mark.parametrize('options', [{}, dict(frames=1), dict(start=100)])
def test_a_fake_on_one_page_flags_the_file(tmp_path, options):
    pages = [create_face()] * 40
    pages[17] = create_face('altered')
    path = write_tiff(tmp_path / 'pages.tiff', pages)
    [(result, images)] = create_inferencer().stream_with_images(
        path, cropped=True, should_render_images=lambda _: True, **options
    )
    assert (result['verdict'], result['kind'], result['length']) == ('fake', 'image', 40) and result['score'] > 0.99
    assert [person['verdict'] for person in result['people']] == ['not_flagged'] * 17 + ['fake'] + ['not_flagged'] * 22
    assert 'The file has 40 pages, and a face is flagged on page 18' in result['notes']
    assert [(box.person, box.state) for box in images.annotated_frame.boxes] == [(18, 'fake')]


def test_each_flagged_person_gets_a_frame_and_a_heatmap(tmp_path):
    inferencer, faces = create_inferencer(), [create_face('altered'), create_face(), *[create_face('generated')] * 4]
    inferencer.model.scorer.compute_heatmaps = lambda faces, _: np.zeros(faces.shape[:3])
    path = write_tiff(tmp_path / 'pages.tiff', faces)
    [(_, images)] = inferencer.stream_with_images(path, cropped=True, should_render_images=lambda _: True)
    boxes = [box for scene in [images.annotated_frame, *images.further_scenes] for box in scene.boxes]
    assert [box.person for box in boxes if box.state == 'fake'] == [1, 3, 4, 5, 6]
    assert [heatmap.person for heatmap in images.heatmaps] == [1, 3, 4, 5, 6]


def test_an_unclassified_person_in_a_crowd_gets_a_portrait(tmp_path):
    path = write_tiff(tmp_path / 'pages.tiff', [create_face()] * 30 + [create_face()[::3, ::3]] * 2)
    [(_, images)] = create_inferencer().stream_with_images(path, cropped=True, should_render_images=lambda _: True)
    assert list(images.thumbnails) == [*range(1, 25), 31, 32] and all(images.thumbnails.values())


def test_pages_share_the_false_positive_rate_of_one_file(tmp_path):
    paths = [write_tiff(tmp_path / f'{count}.tiff', [create_face()] * count) for count in (1, 5)]
    single, multiple = create_inferencer()(paths, cropped=True)
    assert single['verdict'] == multiple['verdict'] == 'not_flagged'
    assert multiple['people'][0]['threshold'] > single['people'][0]['threshold']


@pytest.mark.parametrize('finding', [None, 'altered'])
def test_a_truncated_video_is_flagged_but_never_cleared(tmp_path, finding):
    content = write_video(tmp_path / 'video.mkv', [create_face(finding, seed) for seed in range(60)]).read_bytes()
    [result] = create_inferencer()(content[: len(content) // 2], cropped=True)
    assert (result['verdict'], result['reason_code']) == (('fake', None) if finding else (None, 'incomplete'))
    assert (result['suspicion'] is None) == (finding is None)
    assert result['score'] is not None and result['people'] and result['notes']


def test_a_truncated_video_without_a_face_is_incomplete(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(60, 64, 64, 3), dtype=np.uint8)
    content = write_video(tmp_path / 'video.mkv', noise).read_bytes()
    [result] = create_inferencer()(content[: len(content) // 2])
    assert result['reason_code'] == 'incomplete' and 'found no face' in result['reason']


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(frames=0), '--frames must be at least 1, got 0'),
        (dict(frames=2.5), 'frames=2.5'),
        (dict(frames=2, every=1), 'either --frames or --every'),
        (dict(every=math.nan), '--every must be'),
        (dict(start=3, end=2), 'got 3 s and 2 s'),
        (dict(start=math.nan), '--start must be'),
        (dict(fpr=5), 'write 0.01 for 1%'),
        (dict(frame=2), 'Invalid option frame=2'),
    ],
)
def test_an_invalid_option_is_rejected_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        create_inferencer().stream_with_images([], **options)
