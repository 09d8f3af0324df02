import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import run_python

from mmram.detectors.int8 import quantize_linear_layers
from mmram.errors import InputError
from mmram.utils.cache import get_cache_directory
from mmram.utils.onnx_cache import export_graph, open_cached_session, open_session

INPUTS = np.ones((1, 64), np.float32)


@pytest.fixture
def convert(tmp_path, monkeypatch):
    def convert(path):
        convert.call_count += 1
        time.sleep(0.1)
        export_graph(layer, {'x': torch.from_numpy(INPUTS)}, path, ['y'], {})

    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
    monkeypatch.setattr('tempfile.tempdir', str(tmp_path))
    layer, convert.call_count = torch.nn.Linear(64, 64), 0
    return convert


def run_cached_graph(convert):
    return open_cached_session('a', convert).run(None, {'x': INPUTS})[0].tolist()


def test_concurrent_first_runs_convert_once(convert):
    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(run_cached_graph, [convert] * 3)
    assert convert.call_count == 1 and first == second == third


@pytest.mark.parametrize(
    'corrupt', [lambda graph: graph[:999], lambda graph: graph[:4096] + bytes(4096) + graph[8192:]]
)
def test_a_corrupt_graph_is_reported_and_rebuilt(convert, tmp_path, capsys, corrupt):
    expected = run_cached_graph(convert)
    [path] = (tmp_path / 'mmram/graphs').iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert run_cached_graph(convert) == expected and 'is corrupt' in capsys.readouterr().err


def test_a_failed_conversion_leaves_nothing(convert, tmp_path):
    with pytest.raises(ZeroDivisionError):
        open_cached_session('a', lambda path: path.write_bytes(b'half') / 0)
    assert not list((tmp_path / 'mmram/graphs').iterdir())


def test_a_user_without_a_home_converts_once_into_a_private_directory(convert, monkeypatch):
    def fail_to_find_home():
        raise RuntimeError('Could not determine home directory.')

    monkeypatch.delenv('XDG_CACHE_HOME')
    monkeypatch.setattr(Path, 'home', fail_to_find_home)
    assert run_cached_graph(convert) == run_cached_graph(convert) and convert.call_count == 1
    assert get_cache_directory().stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(os, 'getuid', lambda: 54321)
    with pytest.raises(InputError, match='belongs to another user'):
        get_cache_directory()


def test_libraries_import_for_a_user_without_a_home(tmp_path):
    script = 'import pwd; pwd.getpwuid = {}.__getitem__; import mmram, mmengine.config, huggingface_hub.constants as c'
    environment = {name: value for name, value in os.environ.items() if not name.endswith('HOME')}
    hub = run_python('-c', f'{script}; print(c.HF_HOME)', env=environment | {'TMPDIR': str(tmp_path)})
    assert hub.startswith(str(tmp_path / 'mmram-'))


def test_int8_keeps_small_tokens_beside_a_huge_one(tmp_path):
    torch.manual_seed(0)
    network, x = torch.nn.Sequential(torch.nn.Linear(64, 32)), torch.randn(1, 5, 64)
    x[0, 0] *= 1000
    expected = network(x).detach().numpy()
    quantize_linear_layers(network)
    export_graph(network, {'x': x}, tmp_path / 'a.onnx', [], {})
    [y] = open_session(tmp_path / 'a.onnx').run(None, {'x': x.numpy()})
    assert (np.linalg.norm(y - expected, axis=2) < 0.02 * np.linalg.norm(expected, axis=2)).all()


def test_library_telemetry_is_disabled(tmp_path):
    """With its telemetry on, ONNX Runtime keeps a device id in the home directory."""
    export_graph(torch.nn.Linear(64, 1), {'x': torch.from_numpy(INPUTS)}, tmp_path / 'a.onnx', [], {})
    (home := tmp_path / 'home').mkdir()
    script = (
        'import os, sys, mmram; assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"\n'
        'from mmram.utils.onnx_cache import open_session; open_session(sys.argv[1])\n'
        'from huggingface_hub import constants; print(constants.HF_HUB_DISABLE_TELEMETRY)'
    )
    environment = {name: value for name, value in os.environ.items() if 'TELEMETRY' not in name and 'XDG' not in name}
    assert run_python('-c', script, tmp_path / 'a.onnx', env=environment | {'HOME': str(home)}) == 'True\n'
    assert not list(home.iterdir())
