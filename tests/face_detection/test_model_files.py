import bz2
import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from file_server import serve_file

from mmram.errors import InputError
from mmram.face_detection.model_files import ModelFile
from mmram.face_detection.retinaface_network import RetinaFaceNetwork

CONTENT = bytes(range(256)) * 100
HASH = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
    with serve_file(CONTENT, monkeypatch) as server:
        yield server


def test_transient_failures_are_retried_and_no_hub_token_is_sent(server, monkeypatch):
    monkeypatch.setenv('HF_TOKEN', 'hf_example')
    server.failures = [429, 'disconnect', 'truncate']
    assert ModelFile('model.dat', f'{server.url}/model.dat', HASH).fetch().read_bytes() == CONTENT
    assert server.offsets == [0, 0, 0, len(CONTENT) // 2] and not any(server.authorizations)


@pytest.mark.parametrize('name', ['model.dat', 'model.dat.bz2'])
def test_a_broken_download_leaves_nothing_and_the_next_recovers(server, tmp_path, monkeypatch, name):
    monkeypatch.setattr('mmram.face_detection.model_files._RETRY_SECONDS', 0)
    file = ModelFile('model.dat', f'{server.url}/{name}', HASH)
    server.content = bz2.compress(CONTENT) if name.endswith('.bz2') else CONTENT
    server.failures = ['truncate', *['disconnect'] * 20]
    with pytest.raises(InputError, match='MMRAM_MODELS'):
        file.fetch()
    assert not list((tmp_path / 'mmram').iterdir())
    server.failures = []
    assert file.fetch().read_bytes() == CONTENT


def test_a_file_with_another_hash_is_rejected(server, tmp_path, monkeypatch):
    with pytest.raises(InputError, match='wrong hash'):
        ModelFile('model.dat', f'{server.url}/model.dat', '0' * 64).fetch()
    monkeypatch.setenv('MMRAM_MODELS', str(tmp_path))
    (tmp_path / 'model.dat').write_bytes(b'other weights')
    with pytest.raises(InputError, match='hash differs'):
        ModelFile('model.dat', f'{server.url}/model.dat', HASH).fetch()


def test_a_failed_download_is_tried_once_for_all_threads(server):
    server.failures, file = [404], ModelFile('model.dat', f'{server.url}/model.dat', HASH)
    with ThreadPoolExecutor(4) as pool:
        errors = [pool.submit(file.fetch) for _ in range(8)]
    assert len(server.offsets) == 1 and all('download failed' in str(error.exception()) for error in errors)


def test_unverified_weights_are_never_unpickled(tmp_path):
    class UnsafePickle:
        def __reduce__(self):
            return open, (str(tmp_path / 'ran'), 'w')

    torch.save(UnsafePickle(), tmp_path / 'weights.pth')
    with pytest.raises(InputError, match='hash differs'):
        RetinaFaceNetwork(tmp_path / 'weights.pth')
    assert not (tmp_path / 'ran').exists()
