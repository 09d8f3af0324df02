"""A model's identity, the inference settings of its description, and what binds a calibration to them."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from helpers import REPOSITORY_ROOT, get_cli_error, make_small_face, make_tiny_config, write_tiny_config
from safetensors.torch import load_file, save_file

from mmram.apis import DeepfakeInferencer, export, train
from mmram.detectors import CropRule, TrackingThresholds, load_detector
from mmram.detectors.loading import open_saved_model
from mmram.errors import InputError
from mmram.face_detection.geometry import Face, get_image_box

RELEASED_EXPORT = REPOSITORY_ROOT / 'tests/released/0.4.0/export'


@pytest.fixture(scope='module')
def current_export(tmp_path_factory):
    return export(RELEASED_EXPORT, tmp_path_factory.mktemp('identity') / 'export')


def load_edited(source, directory, head=None, **changes):
    path = shutil.copytree(source, directory / 'edited') / 'mmram.json'
    description = json.loads(path.read_text()) | changes
    description['model']['head'] |= head or {}
    path.write_text(json.dumps(description, indent=1, sort_keys=True))
    return load_detector(path.parent, engine='torch')


@pytest.mark.parametrize(
    'changes',
    [
        dict(margin=0.1),
        dict(head=dict(top=0.5)),
        dict(antialias=True),
        dict(flip_images=True),
        dict(tracking=dict(same_person=0.5)),
    ],
    ids=str,
)
def test_a_setting_that_changes_scores_changes_the_identity_and_voids_the_calibration(
    current_export, tmp_path, capsys, changes
):
    original, edited = open_saved_model(current_export), load_edited(current_export, tmp_path, **changes)
    assert edited.sha256 == original.sha256 and edited.identity != original.hashes.identity
    assert not edited.load_calibration() and 'is not used' in capsys.readouterr().err


def test_formatting_and_training_hashes_change_neither(current_export, tmp_path):
    edited = load_edited(current_export, tmp_path, trained_on=['0' * 32])
    assert edited.identity == open_saved_model(RELEASED_EXPORT).hashes.identity and edited.load_calibration()


def test_the_identity_is_stable_across_releases():
    expected = '2694961905801138f2acd9ca26a3edd478af5ca698d4fe85888452a652f557f3'
    assert open_saved_model(RELEASED_EXPORT).hashes.identity == expected


def test_a_calibration_without_an_identity_is_void_under_a_later_setting(tmp_path):
    assert not load_edited(RELEASED_EXPORT, tmp_path, flip_images=True).load_calibration()


def test_output_names_must_match_the_head(current_export, tmp_path):
    with pytest.raises(InputError, match='output_names'):
        load_edited(current_export, tmp_path, output_names=['generated', 'altered'])


def test_a_config_sets_the_inference_settings_of_its_checkpoint(tmp_path, train_store):
    config = make_tiny_config(
        tmp_path,
        test_dataloader__dataset__antialias=True,
        inference_cfg=dict(flip_images=True, tracking=dict(same_person=0.5)),
    )
    scorer = load_detector(train(config, [train_store]), engine='torch').scorer
    assert (scorer.crop_rule.antialias, scorer.flip_images) == (True, True)
    assert scorer.tracking == TrackingThresholds(same_person=0.5)


def test_a_misspelled_setting_is_rejected_before_training(tmp_path, train_store):
    config_path = write_tiny_config(tmp_path, inference_cfg=dict(flip_image=True))
    assert 'flip_image' in get_cli_error('train', config_path, '--data', train_store)


@pytest.mark.parametrize(
    ('antialias', 'shape', 'interpolation'),
    [(False, (90, 70), cv2.INTER_LINEAR), (True, (90, 70), cv2.INTER_AREA), (True, (90, 20), cv2.INTER_CUBIC)],
)
def test_antialias_selects_the_interpolation(antialias, shape, interpolation):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    expected = cv2.resize(image, (32, 32), interpolation=interpolation)
    assert np.array_equal(CropRule(32, 0, antialias)(Face(image, get_image_box(image))), expected)


def test_an_embedding_that_was_never_fitted_does_not_split_a_person(tmp_path):
    weights_path = shutil.copytree(RELEASED_EXPORT, tmp_path / 'export') / 'model.safetensors'
    weights = {
        name: torch.zeros_like(tensor) if 'likeness' in name else tensor.clone()
        for name, tensor in load_file(weights_path).items()
    }
    save_file(weights, weights_path)
    video = np.stack([make_small_face(2 * index)[0] for index in range(32)])
    [result] = DeepfakeInferencer(weights_path.parent, engine='torch')(video, cropped=True, channel_order='rgb')
    assert [person['frames'] for person in result['people']] == [32]
