"""ONNX graphs: exported from torch, cached atomically with a checksum, and run without torch."""

import os
import sys
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmram.utils.cache import get_cache_directory, get_cache_search_paths
from mmram.utils.fileio import create_staging_directory, wait_for_lock
from mmram.utils.parallel import ForkSafeLock

if TYPE_CHECKING:
    import torch
    from onnxruntime import InferenceSession

_GRAPH_REVISION = 4  # increment it when the code that builds a graph changes what the graph computes
_MAX_CACHE_BYTES = 2 << 30
_export_lock = ForkSafeLock()  # torch's exporter keeps its state in globals


def open_session(graph: Path | bytes) -> InferenceSession:
    """Return a CPU session with one thread per call. Concurrent calls scale better, and give the same results."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_pattern = False  # it would keep a block of memory for every frame size
    return onnxruntime.InferenceSession(graph, options, providers=['CPUExecutionProvider'])


def is_onnxruntime_error(error: Exception) -> bool:
    """Return whether ONNX Runtime raised ``error``. Its exception types share a module, but no base class."""
    return type(error).__module__.startswith('onnxruntime.')


def open_cached_session(name: str, write_graph: Callable[[Path], None]) -> InferenceSession:
    """Return a session for the cached graph ``name``. On a miss, ``write_graph`` creates it under a file lock."""
    stem = f'{name}-{_GRAPH_REVISION}'
    if session := _open_if_cached(stem):
        return session
    (directory := get_cache_directory() / 'graphs').mkdir(parents=True, exist_ok=True)
    with wait_for_lock(directory / f'.{stem}.lock'):
        if session := _open_if_cached(stem):
            return session
        for corrupt_path in directory.glob(f'{stem}.*.onnx'):
            print(f'note: {corrupt_path} is corrupt, and is rebuilt.', file=sys.stderr)
            corrupt_path.unlink()
        _evict_least_recently_used(directory)
        with create_staging_directory(directory) as staging_directory:
            write_graph(temporary_path := staging_directory / 'graph.onnx')
            path = temporary_path.replace(directory / _get_checksummed_name(stem, temporary_path))
        return open_session(path)


def _open_if_cached(stem: str) -> InferenceSession | None:
    for path in (path for directory in get_cache_search_paths() for path in directory.glob(f'graphs/{stem}.*.onnx')):
        with suppress(OSError):  # another user owns it, or another process has just evicted it
            if path.name == _get_checksummed_name(stem, path):
                with suppress(OSError):
                    os.utime(path)
                return open_session(path)
    return None


def _get_checksummed_name(stem: str, graph: Path) -> str:
    """Return the file name with its CRC-32. A graph with zeroed weights would otherwise load and give scores."""
    checksum = 0
    with graph.open('rb') as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return f'{stem}.{checksum:08x}.onnx'


def _evict_least_recently_used(directory: Path) -> None:
    total_bytes = 0
    with suppress(FileNotFoundError):  # another process is evicting too
        for path in sorted(directory.glob('*.onnx'), key=lambda path: -path.stat().st_mtime):
            if (total_bytes := total_bytes + path.stat().st_size) > _MAX_CACHE_BYTES:
                path.unlink()


def export_graph(
    module: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    path: Path,
    output_names: Sequence[str],
    dynamic_axes: Mapping[str, Any],
    fold_constants: bool = True,
) -> None:
    """Trace a module on an example of each of its named ``inputs``.

    Without ``fold_constants``, the initializers keep the names and the values of the module's weights.
    """
    import torch

    with _export_lock, warnings.catch_warnings(action='ignore'), torch.no_grad():
        # Tracing takes a tenth of the time of the newer exporter, and a user waits for this.
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            do_constant_folding=fold_constants,
            opset_version=20,
            dynamo=False,
        )
