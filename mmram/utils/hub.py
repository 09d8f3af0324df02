"""Downloads through the Hugging Face hub's client: pinned byte ranges, repositories and plain URLs."""

import hashlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from mmram.errors import InputError, get_first_line
from mmram.utils.cache import get_cache_directory, get_cache_search_paths
from mmram.utils.fileio import wait_for_lock, write_bytes

HUB_PREFIX = 'hf-hub:'


class ByteRange(NamedTuple):
    """A range of a file's bytes, with its SHA-256."""

    start: int
    size: int
    sha256: str

    def matches(self, content: bytearray) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256


@dataclass(frozen=True)
class PinnedFile:
    """A file of a hub repository at one commit, of which only some byte ranges are needed."""

    repository: str
    file: str
    revision: str

    def read_ranges(self, byte_ranges: Sequence[ByteRange]) -> Iterator[bytearray]:
        """Yield each range's verified bytes, from the complete file if the hub's cache has it.

        Otherwise each range is downloaded once and cached separately, so an interruption loses at most one.
        """
        from huggingface_hub import try_to_load_from_cache
        from tqdm import tqdm

        cached_file = None
        with suppress(PermissionError):  # another user owns the hub's cache
            cached_file = try_to_load_from_cache(self.repository, self.file, revision=self.revision)
        if isinstance(cached_file, str):
            yield from (_read_verified_range(Path(cached_file), byte_range) for byte_range in byte_ranges)
            return
        missing_size = sum(
            byte_range.size for byte_range in byte_ranges if not any(map(os.path.exists, _get_cache_paths(byte_range)))
        )
        if missing_size:
            print(f'Downloading {missing_size / 1e6:.0f} MB of {self.repository}', file=sys.stderr)
        with tqdm(
            total=missing_size, unit='B', unit_scale=True, disable=None if missing_size else True
        ) as progress_bar:
            for byte_range in byte_ranges:
                yield _read_cached_range(byte_range) or self._fetch_range(byte_range, progress_bar.update)

    def _fetch_range(self, byte_range: ByteRange, on_progress: Callable[[int], object]) -> bytearray:
        (directory := get_cache_directory() / 'weights').mkdir(parents=True, exist_ok=True)
        with wait_for_lock(directory / f'.{byte_range.sha256}.lock'):
            if content := _read_cached_range(byte_range):  # another process has just fetched it
                on_progress(byte_range.size)
                return content
            try:
                content = self._download_range(byte_range, on_progress)
            except OSError as error:
                raise InputError(
                    f'{self.file} of {self.repository} cannot be downloaded ({get_first_line(error):.200}). Check the '
                    'network and try again: finished ranges stay cached. Or copy the hub cache of a machine that ran '
                    f'`hf download {self.repository} {self.file} --revision {self.revision}`.'
                ) from None
            write_bytes(directory / byte_range.sha256, content)
            return content

    def _download_range(self, byte_range: ByteRange, on_progress: Callable[[int], object]) -> bytearray:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers, silent_tqdm

        url = hf_hub_url(self.repository, self.file, revision=self.revision)
        headers = {
            'Range': f'bytes={byte_range.start}-{byte_range.start + byte_range.size - 1}',
            'Accept-Encoding': 'identity',
        }
        with _RangeBuffer(byte_range.size, on_progress) as buffer:
            download_url(
                url, buffer, headers=build_hf_headers() | headers, expected_size=byte_range.size, tqdm_class=silent_tqdm
            )
            content = bytearray(buffer.getvalue())
        if not byte_range.matches(content):
            raise OSError('the downloaded bytes have the wrong hash')
        return content


class _RangeBuffer(io.BytesIO):
    """Holds at most ``size`` bytes, so that a server that ignores the Range header cannot fill the memory."""

    def __init__(self, size: int, on_progress: Callable[[int], object]) -> None:
        super().__init__()
        self.size, self.on_progress = size, on_progress

    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > self.size:
            raise OSError('the server does not support range requests')
        self.on_progress(len(chunk))
        return super().write(chunk)


def download_url(url: str, file: BinaryIO, **options: Any) -> None:
    """Write the response body to ``file``, or raise OSError. ``options`` are those of the client's ``http_get``.

    The client waits out a 429, resumes after a dropped connection, trusts SSL_CERT_FILE and obeys HF_HUB_OFFLINE.
    It sends no token unless ``headers`` holds one.
    """
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import httpx

    try:
        http_get(url, file, **options)
    except httpx.HTTPError as error:
        raise OSError(get_first_line(error)) from error


def _get_cache_paths(byte_range: ByteRange) -> list[Path]:
    return [directory / 'weights' / byte_range.sha256 for directory in get_cache_search_paths()]


def _read_cached_range(byte_range: ByteRange) -> bytearray | None:
    """Return the cached bytes, or None if they are missing or fail the SHA-256 check."""
    for path in _get_cache_paths(byte_range):
        with suppress(OSError):
            if byte_range.matches(content := _read_bytes(path, 0, byte_range.size)):
                return content
    return None


def _read_verified_range(path: Path, byte_range: ByteRange) -> bytearray:
    if not byte_range.matches(content := _read_bytes(path, byte_range.start, byte_range.size)):
        raise InputError(f'{path.resolve()} is not the pinned file: its hash differs. Delete it, and try again.')
    return content


def _read_bytes(path: Path, start: int, size: int) -> bytearray:
    with path.open('rb') as file:
        file.seek(start)
        file.readinto(content := bytearray(size))
    return content


def download_snapshot(source: str, filenames: Sequence[str]) -> Path:
    """Download ``filenames`` from ``source``, which is 'hf-hub:OWNER/NAME[@REVISION]'. Return their directory."""
    from huggingface_hub import snapshot_download

    repository, _, revision = source.removeprefix(HUB_PREFIX).partition('@')
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=list(filenames)))
    except Exception as error:
        # The hub and its HTTP client, which changes between its versions, raise different error types.
        if not (isinstance(error, OSError) or type(error).__module__.startswith(('huggingface_hub', 'httpx'))):
            raise
        raise InputError(
            f'{source} cannot be downloaded ({get_first_line(error)}). Check its name, or name a local directory.'
        ) from None
