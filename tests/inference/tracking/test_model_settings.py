"""The settings that are stored with a model: the horizontal flip and the tracker's thresholds."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from brightness_model import create_face, create_inferencer
from helpers import make_face_store

from mmram.detectors import CropRule, FunctionScorer, TrackingThresholds
from mmram.inference.postprocessing.observations import to_logit
from mmram.inference.tracking.stored_faces import score_store, track_stored_clip
from mmram.store import FaceStore


def create_scorer(flip_images):
    """Return a scorer that reads only the left third of a face."""
    scorer = FunctionScorer(lambda faces: faces[:, :, :10].mean(axis=(1, 2, 3)) / 255, CropRule(32))
    scorer.flip_images, scorer.batch_size = flip_images, 3  # an odd size splits a pair of views between batches
    return scorer


def test_flip_averages_the_logits_of_an_image_but_not_of_a_video():
    face = (create_face() * np.linspace(0.2, 1, 96)[:, None]).astype(np.uint8)
    inputs = [face, face[:, ::-1], np.stack([face] * 4)]
    plain, flipped = (
        [to_logit(result['score']) for result in create_inferencer(create_scorer(flip))(inputs, cropped=True)]
        for flip in (False, True)
    )
    assert plain[1] - plain[0] > 0.5
    assert flipped == pytest.approx([np.mean(plain[:2])] * 2 + [plain[2]], abs=0.01)


def test_flip_applies_to_stored_images_in_testing_and_in_calibration(tmp_path):
    store = FaceStore(make_face_store(tmp_path, [(0, 0, 'test', 1), (1, 0, 'test', 2), (2, 0, 'test', 1)]))
    scorer, expected = create_scorer(True), {}
    for clip in store.iter_clips():
        for key in store.get_clip_face_keys(clip.clip):
            crop = scorer.crop_rule(store.read_face(*key))
            views = [crop, crop[:, ::-1]] if clip.length == 1 else [crop]
            expected[key] = np.mean([to_logit(score) for score in scorer(np.stack(views)).scores])
    assert {key: to_logit(score) for key, score in score_store(scorer, store).items()} == pytest.approx(expected)
    with ThreadPoolExecutor(1) as pool:
        faces = [face for clip in store.iter_clips() for face in track_stored_clip(scorer, pool, store, clip).faces]
    assert [face.logits[0] for face in faces] == pytest.approx(list(expected.values()))


def test_the_tracker_uses_the_thresholds_of_the_scorer():
    inferencer, video = create_inferencer(), np.stack([create_face(seed=seed) for seed in range(4)])
    assert len(inferencer(video, cropped=True)[0]['people']) == 1
    inferencer.model.scorer.tracking = TrackingThresholds(descriptor_nearby=1, descriptor_anywhere=1)
    assert len(inferencer(video, cropped=True)[0]['people']) == 4
