import importlib.util
import os
import tempfile
from pathlib import Path

import pytest

import mmram  # noqa: F401  (switches telemetry off, before a test imports a library)

os.environ.setdefault('OMP_NUM_THREADS', '1')  # the tests run in parallel, and torch's threads busy-wait

# Converted graphs go to a temporary cache. Downloads stay in the user's cache.
_default_cache = Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache')
if 'PYTEST_XDIST_WORKER' not in os.environ:
    _session_cache = tempfile.TemporaryDirectory()
    os.environ.setdefault('HF_HOME', str(_default_cache / 'huggingface'))
    os.environ['MMRAM_MODELS'] = os.pathsep.join([os.environ.get('MMRAM_MODELS', ''), str(_default_cache / 'mmram')])
    os.environ['XDG_CACHE_HOME'] = _session_cache.name
    (_weights := _default_cache / 'mmram/weights').mkdir(parents=True, exist_ok=True)
    Path(_session_cache.name, 'mmram').mkdir()
    Path(_session_cache.name, 'mmram/weights').symlink_to(_weights)

# dlib's landmark file comes with a package of the test extra, which is found by path as it cannot be imported.
if package := importlib.util.find_spec('face_recognition_models'):
    model_directories = [os.environ.get('MMRAM_MODELS', ''), str(Path(package.origin).parent / 'models')]
    os.environ['MMRAM_MODELS'] = os.pathsep.join(model_directories)


@pytest.fixture(scope='session')
def train_store(tmp_path_factory):
    """Return a training store of six real and two fake clips."""
    from helpers import make_face_store

    return make_face_store(tmp_path_factory.mktemp('train'), [(index, int(index >= 6), 'train') for index in range(8)])


@pytest.fixture(scope='session')
def test_store(tmp_path_factory):
    """Return a test store of seven clips with three frames each: an odd number of faces."""
    from helpers import make_face_store

    clips = [
        (100 + index, int(index >= 3), 'test', 3, ('', 'swap', 'puppet')[(index >= 3) + (index >= 5)])
        for index in range(7)
    ]
    return make_face_store(tmp_path_factory.mktemp('sets') / 'studio', clips)


@pytest.fixture(scope='session')
def trained_model(tmp_path_factory, train_store):
    """Return the config file and the checkpoint of a briefly trained tiny RAE."""
    from helpers import write_tiny_config

    from mmram.apis import load_config, train

    config = write_tiny_config(
        tmp_path_factory.mktemp('trained'),
        train_dataloader__dataset__stores=[str(train_store)],
        train_dataloader__batch_sampler__steps=250,
        train_dataloader__batch_sampler__kinds__texture=0,
        train_dataloader__batch_size=12,
        train_dataloader__dataset__pipeline=[
            dict(type='mmram.StructureDisturbance', circles=(5, 6), radius=(0.15, 0.2))
        ],
        model__backbone__global_pool='max',  # a random class token learns too little for some seeds
        optim_wrapper__optimizer__lr=5e-4,
    )
    return config, train(load_config(config))


@pytest.fixture
def checkpoint(trained_model, tmp_path):
    """Return a copy of the checkpoint that a test may calibrate or corrupt."""
    path = tmp_path / 'model.pth'
    path.write_bytes(trained_model[1].read_bytes())
    return path
