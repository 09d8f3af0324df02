"""The shipped detector. These tests download CLIP."""

import json
import os

import numpy as np
import pytest
import torch
from helpers import get_cli_error, load_portraits, needs_retinaface, run_python
from safetensors.torch import save_file

from mmram.apis import DeepfakeInferencer
from mmram.demo.portraits import FAKE_TIME_RANGE, write_demo_video
from mmram.detectors import load_detector
from mmram.detectors.calibration_file import ScoringMethod
from mmram.detectors.saved_model import SHIPPED_DIRECTORY, SavedModel
from mmram.errors import InputError
from mmram.inference.postprocessing.observations import SCORING_REVISION
from mmram.media.images import write_png
from mmram.models.backbones.timm_encoder import TimmEncoder
from mmram.utils.cache import get_cache_directory
from mmram.utils.pinned_tensors import read_pinned_tensors


@pytest.mark.parametrize('detector', ['hog', pytest.param('retinaface', marks=needs_retinaface)])
def test_general_localizes_the_swapped_face_in_time(tmp_path, detector):
    write_demo_video(tmp_path / 'clip.mp4')
    [result] = DeepfakeInferencer(detector=detector)(tmp_path / 'clip.mp4')
    assert (result['model'], result['verdict'], result['calibration']['fpr']) == ('general', 'fake', 0.05)
    assert [person['verdict'] for person in result['people']] == ['not_flagged', 'fake']
    assert all(face['box'][0] > 340 for frame in result['frames'] for face in frame['faces'] if face['person'] == 2)
    [segment] = result['segments']
    assert (segment['person'], segment['start'], segment['end']) == pytest.approx((2, *FAKE_TIME_RANGE), abs=0.3)


@needs_retinaface
def test_a_first_run_builds_its_graphs_and_scores_without_torch(tmp_path):
    write_png(tmp_path / 'a.png', load_portraits()['hopper'].image)
    (tmp_path / 'cache/mmram').mkdir(parents=True)
    (tmp_path / 'cache/mmram/weights').symlink_to(get_cache_directory() / 'weights')
    environment = os.environ | {'XDG_CACHE_HOME': str(tmp_path / 'cache')}
    script = 'import sys; from mmram.cli import main; main(); print(sorted({"torch", "mmengine"} & set(sys.modules)))'
    result, imported = run_python(
        '-c', script, 'predict', tmp_path / 'a.png', '--json', '--report', tmp_path, env=environment
    ).splitlines()
    assert json.loads(result)['verdict'] == 'not_flagged' and imported == '[]'


def test_the_graph_template_is_that_of_the_shipped_weights():
    saved_model = SavedModel.open(SHIPPED_DIRECTORY / 'general', shipped=True)
    # If this fails, run tools/build_graph_templates.py.
    assert list(saved_model.weights_path.parent.glob('*.onnx')) == [saved_model.graph_template]


def test_int8_follows_float32_and_does_not_depend_on_the_batch():
    int8, float32 = (load_detector(engine=engine).scorer for engine in ('int8', 'torch'))
    faces = np.stack([int8.crop_rule(face) for face in load_portraits().values()])
    faces = np.concatenate([faces, faces[:, ::-1]])
    actual, expected = int8(faces), float32(faces)
    # The outputs' scales differ, so errors are in units of each one's variation between the frames of a real video.
    distributions = load_detector().load_calibration().null_distributions
    [distribution] = [stored for stored in distributions if stored.matches('video', 'retinaface', False)]
    logit_stds = np.array([parameters.logit_std for parameters in distribution.output_parameters])
    errors = abs(actual.logits - expected.logits) / logit_stds
    assert (errors.max(axis=0) < 1).all() and (errors.mean(axis=0) < 0.4).all()
    assert (abs(actual.patch_logits - expected.patch_logits).mean(axis=(0, 2, 3)) < 0.6 * logit_stds).all()
    assert (actual.embeddings * expected.embeddings).sum(axis=1).min() > 0.9
    assert int8(faces).scores.tolist() == [int8(face[None]).scores[0] for face in faces]


def test_general_is_small_and_its_calibration_matches_its_identity_and_method():
    detector = load_detector()
    assert sum(path.stat().st_size for path in (SHIPPED_DIRECTORY / 'general').iterdir()) < 16e6
    conditions = {
        (distribution.media_type, 'cropped' if distribution.cropped else distribution.detector)
        for distribution in detector.load_calibration().null_distributions
    }
    assert conditions == {
        (media_type, faces) for media_type in ('image', 'video') for faces in ('retinaface', 'hog', 'cropped')
    }
    assert detector.load_calibration().model_sha256 == detector.identity
    # If this fails, frame sampling, tracking or the decision rule has changed: run tools/build_detector.py.
    current_method = ScoringMethod(engine=detector.scorer.engine, revision=SCORING_REVISION, from_media=True)
    assert all(distribution.method == current_method for distribution in detector.load_calibration().null_distributions)


def test_general_is_not_calibrated_in_place(test_store):
    assert 'mmram export general' in get_cli_error('calibrate', 'general', test_store, '--fpr', 0.7)


def test_the_pinned_blocks_are_the_weights_that_timm_loads(tmp_path):
    name = 'vit_base_patch16_clip_quickgelu_224.openai'
    unpacked = {key: torch.from_numpy(weight) for part in read_pinned_tensors(name, 3) for key, weight in part.items()}
    save_file({key: weight.clone() for key, weight in unpacked.items()}, file := tmp_path / 'clip.safetensors')
    pinned, from_file = (TimmEncoder(name, source, img_size=64, depth=3) for source in (True, str(file)))
    pinned.init_weights(), from_file.init_weights()
    torch.testing.assert_close(pinned.state_dict(), from_file.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match='have no reg_token'):
        TimmEncoder(name, img_size=64, depth=3, reg_tokens=1, no_embed_class=False, pos_embed='none').init_weights()
