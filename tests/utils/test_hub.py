import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from file_server import create_certificate, serve_file
from huggingface_hub import close_session, constants

from mmram.errors import InputError
from mmram.utils.hub import ByteRange, PinnedFile

CONTENT = np.random.default_rng(0).bytes(9000)
EXPECTED = {start: CONTENT[start : start + 1000] for start in (0, 5000, 2000)}
BYTE_RANGES = [ByteRange(start, 1000, hashlib.sha256(content).hexdigest()) for start, content in EXPECTED.items()]
PINNED_FILE = PinnedFile('lab/net', 'weights.bin', 'a' * 40)


@pytest.fixture(autouse=True)
def empty_caches(tmp_path, monkeypatch):
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
    monkeypatch.setattr(constants, 'HF_HUB_CACHE', str(tmp_path / 'hub'))


@pytest.fixture
def hub(monkeypatch):
    with serve_file(CONTENT, monkeypatch) as server:
        yield server


def read_ranges(_=None):
    return list(PINNED_FILE.read_ranges(BYTE_RANGES))


def test_concurrent_readers_download_each_range_once(hub, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(read_ranges, range(3))) == [list(EXPECTED.values())] * 3
    assert hub.offsets == list(EXPECTED)
    assert sum(path.stat().st_size for path in (tmp_path / 'mmram/weights').iterdir()) == 3000


def test_only_what_was_interrupted_or_corrupt_is_fetched_again(hub, tmp_path):
    hub.failures = [None, None, *['disconnect'] * 20]
    with pytest.raises(InputError, match='finished ranges stay cached'):
        read_ranges()
    (tmp_path / 'mmram/weights' / BYTE_RANGES[0].sha256).write_bytes(bytes(1000))
    hub.failures, hub.offsets = [], []
    assert read_ranges() == list(EXPECTED.values()) and hub.offsets == [0, 2000]


@pytest.mark.parametrize('failure, offsets', [(429, [0, 0]), ('disconnect', [0, 0]), ('truncate', [0, 500])])
def test_transient_failure_is_retried_from_the_last_received_byte(hub, failure, offsets):
    hub.failures = [failure]
    assert read_ranges() == list(EXPECTED.values())
    assert hub.offsets == [*offsets, 5000, 2000]


@pytest.mark.skipif(not shutil.which('openssl'), reason='openssl is not installed')
def test_private_certificate_is_trusted_only_through_ssl_cert_file(tmp_path, monkeypatch):
    with serve_file(CONTENT, monkeypatch, certificate := create_certificate(tmp_path / 'certificate.pem')):
        with pytest.raises(InputError, match=r'(?i)certificate'):
            read_ranges()
        monkeypatch.setenv('SSL_CERT_FILE', str(certificate))
        close_session()
        assert read_ranges() == list(EXPECTED.values())


@pytest.mark.parametrize('failure, cause', [(None, 'wrong hash'), ('ignore_range', 'range requests'), (404, '404')])
def test_invalid_response_is_rejected_and_not_cached(hub, tmp_path, failure, cause):
    hub.failures, hub.content = [failure], CONTENT[::-1]
    with pytest.raises(InputError, match=cause):
        read_ranges()
    assert not list((tmp_path / 'mmram/weights').iterdir())


def test_offline_mode_sends_no_request(hub, monkeypatch):
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', True)
    with pytest.raises(InputError, match='offline mode is enabled'):
        read_ranges()
    assert not hub.offsets


def test_complete_file_in_the_hub_cache_is_verified_and_used(hub, tmp_path):
    (directory := tmp_path / 'hub/models--lab--net/snapshots' / PINNED_FILE.revision).mkdir(parents=True)
    (directory / PINNED_FILE.file).write_bytes(CONTENT)
    assert read_ranges() == list(EXPECTED.values()) and not hub.offsets and not (tmp_path / 'mmram').exists()
    (directory / PINNED_FILE.file).write_bytes(CONTENT[:5500])
    with pytest.raises(InputError, match='hash differs'):
        read_ranges()
