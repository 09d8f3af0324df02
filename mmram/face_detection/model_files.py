"""Locates, downloads and verifies the files of the face models."""

import bz2
import hashlib
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from mmram.errors import InputError, get_first_line
from mmram.utils.cache import get_cache_directory, get_cache_search_paths
from mmram.utils.fileio import atomic_write, compute_sha256
from mmram.utils.hub import download_url
from mmram.utils.parallel import ForkSafeLock

SYSTEM_DIRECTORY = Path('/usr/share/dlib')  # Debian's libdlib-data
_RETRY_SECONDS = 60
_download_lock = ForkSafeLock()
_failures: dict[str, tuple[float, str]] = {}  # by URL: the earliest time of a retry, and the cause


@dataclass(frozen=True)
class ModelFile:
    name: str
    url: str
    sha256: str  # of the unpacked file

    def fetch(self, hint: str = '') -> Path:
        """Return the verified file's path, downloading it to the cache if necessary. An error ends with ``hint``."""
        with _download_lock:
            path = find_model_file(self.name) or self._download_unless_failed(hint)
        self._verify_hash(path, compute_sha256(path))
        return path

    def read(self, path: Path) -> bytes:
        """Return the verified content. Unlike a file, it cannot change between verification and use."""
        self._verify_hash(path, hashlib.sha256(content := path.read_bytes()).hexdigest())
        return content

    def _verify_hash(self, path: Path, digest: str) -> None:
        if digest != self.sha256:
            raise InputError(f'{path} is not the published file: its hash differs. Replace it with {self.url}.')

    def _download_unless_failed(self, hint: str) -> Path:
        """Return the downloaded path. After a failure, waiting threads get the same error instead of retrying."""
        path = get_cache_directory() / self.name
        retry_time, cause = _failures.get(self.url, (0, ''))
        if time.monotonic() >= retry_time:
            try:
                self._download(path)
                return path
            except (OSError, EOFError) as error:
                _failures[self.url] = time.monotonic() + _RETRY_SECONDS, (cause := get_first_line(error))
        raise InputError(
            f'{self.name} is missing, and its download failed ({cause:.120}). Get it from {self.url}, '
            f'and put it, unpacked, in {path.parent} or in the directory that MMRAM_MODELS names.'
            + (hint and f' {hint}')
        )

    def _download(self, path: Path) -> None:
        print(f'Downloading {self.url}', file=sys.stderr)
        with atomic_write(path) as temporary_path, tempfile.TemporaryFile(dir=temporary_path.parent) as download:
            download_url(self.url, download, headers={'Accept-Encoding': 'identity'}, displayed_filename=self.name)
            download.seek(0)
            with temporary_path.open('wb') as file:
                shutil.copyfileobj(bz2.BZ2File(download) if self.url.endswith('.bz2') else download, file)
            if compute_sha256(temporary_path) != self.sha256:
                raise OSError('the downloaded bytes have the wrong hash')


RETINAFACE = ModelFile(
    'detection_mobilenet0.25_Final.pth',
    'https://github.com/xinntao/facexlib/releases/download/v0.1.0/detection_mobilenet0.25_Final.pth',
    '2979b33ffafda5d74b6948cd7a5b9a7a62f62b949cef24e95fd15d2883a65220',
)
LANDMARKS_68 = ModelFile(
    'shape_predictor_68_face_landmarks.dat',
    'https://dlib.net/files/shape_predictor_68_face_landmarks.dat.bz2',
    'fbdc2cb80eb9aa7a758672cbfdda32ba6300efe9b6e6c7a299ff7e736b11b92f',
)
LANDMARKS_81 = 'shape_predictor_81_face_landmarks.dat'


def find_model_file(name: str) -> Path | None:
    """Return the first file with this name in MMRAM_MODELS, the caches or the system directory, or None."""
    configured_directories = [
        Path(directory).expanduser() for directory in os.environ.get('MMRAM_MODELS', '').split(os.pathsep) if directory
    ]
    return next(
        (
            directory / name
            for directory in [*configured_directories, *get_cache_search_paths(), SYSTEM_DIRECTORY]
            if (directory / name).is_file()
        ),
        None,
    )


def fetch_landmark_model() -> Path:
    """Return the path of the 81-point model if it is installed, and otherwise of the 68-point model."""
    return find_model_file(LANDMARKS_81) or LANDMARKS_68.fetch(
        'A store for testing needs no landmarks: pass --split test.'
    )
