"""The shipped detector, on the two portraits in typical edits: cuts, slides, insets, blur and crowds."""

import cv2
import numpy as np
import pytest
from helpers import load_portraits, make_portrait_frame, needs_retinaface

from mmram.apis import DeepfakeInferencer
from mmram.demo.portraits import swap_face
from mmram.detectors import CropRule, FunctionScorer

pytestmark = needs_retinaface


@pytest.fixture(scope='module')
def predict():
    inferencer = DeepfakeInferencer()
    return lambda pixels, **options: inferencer(np.asarray(pixels), channel_order='rgb', **options)[0]


@pytest.fixture(scope='module')
def shots():
    """Return frames by name, in which the faces have the same position and size."""
    hopper, collins = load_portraits().values()
    images = {'hopper': hopper.image, 'collins': collins.image, 'swap': swap_face(collins, hopper)}

    def align_face(name):
        box = (hopper if name == 'hopper' else collins).box
        scale = 110 / (box[3] - box[1])
        matrix = np.column_stack([scale * np.eye(2), 128 - scale * (box[:2] + box[2:]) / 2])
        return cv2.warpAffine(images[name], matrix, (256, 256), borderMode=cv2.BORDER_REFLECT_101)

    return {name: align_face(name) for name in images}


def get_person_ids(result):
    return [face['person'] for frame in result['frames'] for face in frame['faces']]


@pytest.mark.parametrize('is_grayscale', [False, True])
def test_two_people_at_one_position_keep_their_ids_across_cuts(predict, shots, is_grayscale):
    video = [shots[name] for name in ('hopper', 'hopper', 'collins', 'collins') * 2]
    result = predict(
        [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None] for frame in video] if is_grayscale else video, fps=1
    )
    assert get_person_ids(result) == [1, 1, 2, 2] * 2 and result['verdict'] == 'not_flagged'


def test_people_keep_their_ids_when_they_leave_and_swap_positions(predict, shots):
    first, second, blank = shots['collins'], shots['hopper'], np.zeros_like(shots['hopper'])
    result = predict([np.hstack(pair) for pair in ([first, second], [blank, second], [second, first])], fps=1)
    faces_by_position = [sorted(frame['faces'], key=lambda face: face['box'][0]) for frame in result['frames']]
    assert [[face['person'] for face in faces] for faces in faces_by_position] == [[1, 2], [2], [2, 1]]


def test_descriptors_separate_two_people_at_a_cut_without_embeddings(shots):
    inferencer = DeepfakeInferencer(FunctionScorer(lambda faces: [0.5] * len(faces), CropRule(8)))
    [result] = inferencer(np.stack([shots[name] for name in ('hopper', 'hopper', 'collins', 'hopper')]))
    assert get_person_ids(result) == [1, 1, 2, 1]


def test_a_frame_that_repeats_is_scored_once_and_still_examined(shots):
    scored = []

    def score_brightness(faces):
        scored.extend(faces)
        return faces.mean(axis=(1, 2, 3)) / 255

    video = np.stack([shots['hopper']] * 101 + [shots['collins']] * 99)
    inferencer = DeepfakeInferencer(FunctionScorer(score_brightness, CropRule(8)))
    [result] = inferencer(video, fps=0.5)
    assert len(scored) == 33  # the protocol's frames, and the one that changed
    assert result['examined']['longest_gap'] == 2
    assert [frame['time'] for frame in result['frames']] == list(range(0, 400, 2))
    assert get_person_ids(result) == [1] * 101 + [2] * 99
    assert result['score'] == inferencer(video, fps=0.5, frames=32)[0]['score']


def test_a_swap_between_slides_is_flagged_and_the_previous_person_is_not(predict, shots):
    slide = np.full_like(shots['swap'], 255)
    result = predict([slide] * 200 + [shots['hopper']] * 6 + [shots['swap']] * 6 + [slide] * 200, fps=2)
    assert [(person['verdict'], person['finding']) for person in result['people']] == [
        ('not_flagged', None),
        ('fake', 'altered'),
    ]
    [segment] = result['segments']
    assert (segment['person'], segment['start'], segment['end']) == pytest.approx((2, 103, 106), abs=0.3)
    assert result['examined'] == {'start': 0, 'end': 206, 'longest_gap': 2} and result['suspicion'] > 0.5


def test_a_small_inset_beside_a_large_face_is_found(predict, shots):
    frame = cv2.resize(shots['hopper'], (2160, 2160), interpolation=cv2.INTER_CUBIC)
    frame = np.hstack([frame, np.full((2160, 1680, 3), 90, np.uint8)])
    for top, left in ((40, 2240), (1900, 3600)):  # the first lies across two tiles
        frame[top : top + 180, left : left + 180] = cv2.resize(shots['swap'], (180, 180), interpolation=cv2.INTER_AREA)
    heights = [face['box'][3] - face['box'][1] for face in predict(frame)['frames'][0]['faces']]
    assert heights == pytest.approx([930, 77, 77], rel=0.15)


def test_a_blurred_copy_is_reported_as_unclassified(predict, shots, tmp_path):
    frame = cv2.GaussianBlur(cv2.resize(shots['hopper'], (1024, 1024)), (0, 0), 11)
    frame[768:, :256] = shots['hopper']
    result = predict(frame, report=tmp_path)
    assert {(person['verdict'], person['reason']) for person in result['people']} == {
        ('not_flagged', None),
        (None, 'too blurred to judge'),
    }
    assert 'class="answer">1 of the 2 people in this photo could not' in (tmp_path / 'report.html').read_text()


def test_an_upside_down_face_is_scored_upright(predict):
    scored, upside_down = [], np.ascontiguousarray(make_portrait_frame('hopper')[::-1, ::-1])
    scorer = FunctionScorer(lambda faces: [scored.append(face.astype(float)) or 0.5 for face in faces], CropRule(16))
    DeepfakeInferencer(scorer)([make_portrait_frame('hopper'), upside_down], channel_order='rgb')
    upright, rotated = scored
    assert np.argmin([np.abs(np.rot90(rotated, quarter_turns) - upright).mean() for quarter_turns in range(4)]) == 0
    assert predict(upside_down)['verdict'] == 'not_flagged'  # without the rotation, this face would be flagged


def test_the_one_usable_face_in_a_crowd_is_scored_alone(predict, shots):
    crowd = np.tile(cv2.resize(shots['collins'], (112, 112), interpolation=cv2.INTER_AREA), (5, 5, 1))
    crowd[:140, :140] = cv2.resize(shots['hopper'], (140, 140), interpolation=cv2.INTER_AREA)
    result = predict(crowd)
    [faces] = [frame['faces'] for frame in result['frames']]
    assert sum(face['counted'] for face in faces) > 20 and sum(face['score'] is not None for face in faces) == 1
    assert result['verdict'] and result['score'] is None


def test_only_usable_or_counted_faces_are_scored(shots):
    scored = []
    inferencer = DeepfakeInferencer(FunctionScorer(lambda faces: [scored.append(1) or 0.5 for _ in faces], CropRule(8)))
    crowd = np.tile(cv2.resize(shots['collins'], (96, 96), interpolation=cv2.INTER_AREA), (4, 5, 1))
    [result] = inferencer(crowd, channel_order='rgb')
    assert (len(result['people']), result['score'], scored) == (20, None, [])
    speaker = np.zeros_like(crowd)
    speaker[:256, :256], speaker[288:] = shots['hopper'], crowd[288:]
    [result] = inferencer(speaker, channel_order='rgb')
    assert (len(result['people']), result['score'], len(scored)) == (6, pytest.approx(0.5), 1)
    [result] = inferencer(np.stack([crowd, speaker]), channel_order='rgb')
    assert (result['score'], len(scored)) == (None, 1 + 1)
