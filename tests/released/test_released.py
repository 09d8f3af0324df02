"""Files that earlier releases wrote. Each directory holds the files of one release, and its results for them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import make_small_face

from mmram.apis import DeepfakeInferencer, calibrate, export, test_detector
from mmram.benchmarks import Clip, Listing
from mmram.detectors import load_detector
from mmram.errors import InputError
from mmram.evaluation import read_scores, summarize
from mmram.media.images import write_png
from mmram.store import FaceStore
from mmram.store.prepare import prepare_store

FIRST_RELEASE = Path(__file__).with_name('0.1.0')
EXPECTED = json.loads((FIRST_RELEASE / 'expected.json').read_text())


def predict_store(model, release_directory=FIRST_RELEASE, **options):
    store, inferencer, actual = FaceStore(release_directory / 'store'), DeepfakeInferencer(model, **options), {}
    for clip in store.iter_clips():
        video = np.stack([store.read_face(*key).image for key in store.get_clip_face_keys(clip.clip)])
        for name, pixels in ((clip.name, video), (f'{clip.name} inverted', 255 - video)):
            [result] = inferencer(pixels, cropped=True, channel_order='rgb')
            actual[name] = {'score': pytest.approx(result['score'], abs=1e-5), 'verdict': result['verdict']}
    return actual


@pytest.mark.parametrize('engine', ['onnx', 'torch'])
@pytest.mark.parametrize('model', ['epoch_1.pth', 'export'])
def test_a_model_and_its_calibration_give_their_scores_and_verdicts(model, engine):
    assert predict_store(FIRST_RELEASE / model, engine=engine) == EXPECTED['predictions']


def test_format_2_gives_its_verdicts_and_says_that_it_was_measured_in_another_way(tmp_path):
    release_directory = FIRST_RELEASE.with_name('0.2.1')
    expected = json.loads((release_directory / 'expected.json').read_text())['predictions']
    for model in (release_directory / 'export', export(release_directory / 'export', tmp_path / 'again')):
        assert predict_store(model, release_directory) == expected
        [result] = DeepfakeInferencer(model)(make_small_face(0)[0], cropped=True)
        assert "another release's" in result['notes'][0] and result['people'][0]['verdict'] == result['verdict']


@pytest.mark.parametrize('exported_again', [False, True])
def test_format_3_gives_the_verdicts_and_findings_of_both_outputs(tmp_path, exported_again):
    directory, store, actual = (
        FIRST_RELEASE.with_name('0.4.0'),
        FaceStore(FIRST_RELEASE.with_name('0.2.1') / 'store'),
        {},
    )
    inferencer = DeepfakeInferencer(export(directory / 'export', tmp_path) if exported_again else directory / 'export')
    for clip in store.iter_clips():
        video = np.stack([store.read_face(*key).image for key in store.get_clip_face_keys(clip.clip)])
        for suffix, pixels in (('', video), (' inverted', 255 - video), (' swapped channels', video[..., ::-1].copy())):
            [result] = inferencer(pixels, cropped=True, channel_order='rgb')
            actual[clip.name + suffix] = {
                'score': pytest.approx(result['score'], abs=1e-5),
                'suspicion': pytest.approx(result['suspicion'], abs=1e-5),
                'verdict': result['verdict'],
                'findings': [person['finding'] for person in result['people']],
            }
    assert actual == json.loads((directory / 'expected.json').read_text())['predictions']


def test_a_new_export_keeps_the_scores_and_verdicts(tmp_path):
    assert predict_store(export(FIRST_RELEASE / 'epoch_1.pth', tmp_path / 'again')) == EXPECTED['predictions']


def test_the_store_reproduces_the_score_file_and_its_metrics(tmp_path):
    test_detector(FIRST_RELEASE / 'epoch_1.pth', [FIRST_RELEASE / 'store'], tmp_path)
    old, new = read_scores(FIRST_RELEASE / 'scores.csv'), read_scores(tmp_path / 'scores.csv')
    assert [row._replace(score=pytest.approx(row.score, abs=1e-5)) for row in old] == new
    summary = summarize(old)['studio']
    assert (summary['video_auc'], summary['frame_auc']) == (EXPECTED['video_auc'], EXPECTED['frame_auc'])


def test_recalibrating_images_keeps_the_format_1_threshold_for_videos(tmp_path):
    directory = shutil.copytree(FIRST_RELEASE / 'export', tmp_path / 'export')
    before = load_detector(directory).load_calibration().thresholds
    assert set(calibrate(directory, FIRST_RELEASE / 'store', fpr=0.45, confidence=0.8)) == {'image'}
    after = load_detector(directory).load_calibration()
    assert after.thresholds == {'video': before['video']} and [
        distribution.fpr for distribution in after.null_distributions
    ] == [0.45]


@pytest.mark.parametrize('shard', [(0, 1), (1, 2)])
def test_new_faces_are_never_added_to_the_old_store(tmp_path, shard):
    store = shutil.copytree(FIRST_RELEASE / 'store', tmp_path / 'store')
    (store / 'shard-0-of-1.sqlite').rename(old := store / f'shard-0-of-{shard[1]}.sqlite')
    write_png(tmp_path / 'a.png', make_small_face(0)[0])
    with pytest.raises(InputError, match='finds other faces'):
        prepare_store(Listing('studio', [Clip('a', 0, tmp_path / 'a.png', 'test')], cropped=True), store, shard=shard)
    assert (
        list(store.iterdir()) == [old]
        and old.read_bytes() == (FIRST_RELEASE / 'store/shard-0-of-1.sqlite').read_bytes()
    )
