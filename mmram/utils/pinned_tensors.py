"""CLIP's weights at a pinned commit as numpy arrays, read block by block.

For each network, pinned.json gives the offset, the size and the SHA-256 of byte ranges of its safetensors file: the
header, the image tower's tensors outside its blocks, and then each block. The text tower is never read.
"""

import json
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from mmram.utils.fileio import read_json
from mmram.utils.hub import ByteRange, PinnedFile

PINNED_WEIGHTS: dict[str, dict[str, Any]] = read_json(Path(__file__).with_name('pinned.json'))


def read_pinned_tensors(model_name: str, depth: int | None) -> Iterator[dict[str, np.ndarray]]:
    """Yield the tensors outside the blocks, and then those of each of the first ``depth`` blocks, by CLIP's names."""
    pin = PINNED_WEIGHTS[model_name]
    parts = [ByteRange(*part) for part in pin['parts'][: depth and 2 + depth]]
    contents = PinnedFile(pin['repository'], pin['file'], pin['revision']).read_ranges(parts)
    header = json.loads(next(contents)[8:])
    header.pop('__metadata__', None)
    yield from map(_unpack_tensors, contents, (part.start - parts[0].size for part in parts[1:]), repeat(header))


def _unpack_tensors(content: bytearray, start: int, header: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return views of the tensors in ``content``, which begins ``start`` bytes after the header."""
    buffer = np.frombuffer(content, np.uint8)
    spans = {name: [offset - start for offset in entry['data_offsets']] for name, entry in header.items()}
    return {
        name: buffer[first:end].view(np.float32).reshape(header[name]['shape'])
        for name, (first, end) in spans.items()
        if 0 <= first < len(content)
    }
