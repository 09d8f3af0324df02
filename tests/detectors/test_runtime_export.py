"""Runtime exports, and the dependency groups of the scoring-only install. .ci/runtime tests that install itself."""

import configparser
import json
import os
import shutil
import tomllib

import pytest
from helpers import REPOSITORY_ROOT, get_cli_error, make_portrait_frame, make_small_face, needs_retinaface, run_python

from mmram.apis import DeepfakeInferencer, calibrate, export
from mmram.detectors import load_detector
from mmram.media.images import write_png

RELEASED = REPOSITORY_ROOT / 'tests/released'
BLOCK_TORCH = 'import sys; sys.modules["torch"] = None; from mmram.cli import main; main()'


@pytest.fixture(scope='module')
def int8_model(tmp_path_factory):
    directory = shutil.copytree(RELEASED / '0.4.0/export', tmp_path_factory.mktemp('runtime') / 'source')
    calibrate(directory, RELEASED / '0.2.1/store', fpr=0.45, confidence=0.8, engine='int8')
    return directory


@pytest.fixture
def runtime_export(int8_model, tmp_path):
    return export(int8_model, tmp_path / 'runtime', runtime=True)


@needs_retinaface
def test_a_runtime_export_gives_the_results_of_its_source(int8_model, runtime_export, tmp_path):
    faces = [make_small_face(0)[0], 255 - make_small_face(0)[0]]
    expected, *exported = (
        [
            (result['score'], result['suspicion'], result['verdict'])
            for result in DeepfakeInferencer(model)(faces, cropped=True, channel_order='rgb')
        ]
        for model in (int8_model, runtime_export, export(runtime_export, tmp_path / 'copy', runtime=True))
    )
    assert exported == [expected] * 2 and expected[1][2] == 'fake'
    assert load_detector(runtime_export).training_hashes is None


@needs_retinaface
def test_a_runtime_export_finds_and_scores_faces_without_torch_or_cached_files(runtime_export, tmp_path):
    write_png(tmp_path / 'portrait.png', make_portrait_frame(width=512))
    environment = os.environ | {'XDG_CACHE_HOME': str(tmp_path / 'cache'), 'MMRAM_MODELS': '', 'HF_HUB_OFFLINE': '1'}
    block_downloads = 'import socket; socket.getaddrinfo = socket.socket.connect = None; '
    arguments = 'predict', runtime_export, tmp_path / 'portrait.png', '--json'
    result = json.loads(run_python('-c', block_downloads + BLOCK_TORCH, *arguments, env=environment))
    assert result['status'] == 'ok' and 0 < result['score'] < 1


@needs_retinaface
def test_a_head_without_patch_logits_has_no_heatmaps(checkpoint, tmp_path):
    scorer = load_detector(export(checkpoint, tmp_path / 'runtime', runtime=True)).scorer
    assert scorer.compute_heatmaps(make_small_face(0)[0][None, :64, :64]) is None


@pytest.mark.parametrize('release', ['0.1.0', '0.2.1', '0.4.0'])
def test_thresholds_from_float32_are_rejected(tmp_path, release):
    message = get_cli_error('export', RELEASED / release / 'export', '--out', tmp_path / 'runtime', '--runtime')
    assert '--engine int8' in message and not list(tmp_path.iterdir())


@needs_retinaface
def test_uses_that_need_the_float_weights_are_rejected(runtime_export, tmp_path):
    assert 'only in int8' in get_cli_error('predict', runtime_export, 'face.png', '--engine', 'torch')
    assert 'no weights for torch' in get_cli_error('export', runtime_export, '--out', tmp_path / 'weights')


@needs_retinaface
@pytest.mark.parametrize(
    ('file_name', 'old', 'new'),
    [
        ('model.int8.onnx', b'faces', b'other'),
        ('model.int8.onnx', b'logits', b''),
        ('mmram.json', b'"img_size":64', b'"img_size":32'),
        ('mmram.json', b',"generated"', b''),
    ],
)
def test_a_graph_that_does_not_match_its_description_is_rejected(runtime_export, file_name, old, new):
    path = runtime_export / file_name
    path.write_bytes(path.read_bytes().replace(old, new))
    assert 'export the model again' in get_cli_error('predict', runtime_export, 'face.png')


def test_a_command_that_needs_torch_says_what_to_install(tmp_path):
    script = BLOCK_TORCH.replace('; main()', '\ntry: main()\nexcept SystemExit as error: print(error)')
    assert 'pip install .' in run_python('-c', script, 'export', RELEASED / '0.4.0/export', '--out', tmp_path)


def test_the_dependency_groups_have_the_version_bounds_of_the_package():
    groups = tomllib.loads((REPOSITORY_ROOT / 'pyproject.toml').read_text())['dependency-groups']
    (setup := configparser.ConfigParser()).read(REPOSITORY_ROOT / 'setup.cfg')
    runtime = {requirement.replace('-headless', '') for requirement in groups['runtime']}
    assert runtime <= set(setup['options']['install_requires'].split())
    assert set(groups['serve'][1:]) == set(setup['options.extras_require']['serve'].split())
