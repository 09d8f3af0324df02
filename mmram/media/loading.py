"""Creates a `FrameSource` for any input. The format is detected from the content, never from the file name."""

import hashlib
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from PIL import Image

from mmram.errors import ReasonCode, UnreadableError
from mmram.media.archives import read_bytes
from mmram.media.containers import find_truncation
from mmram.media.decoder_errors import translate_decode_errors
from mmram.media.frames import Frame, FrameSource, get_uniform_indices
from mmram.media.image_sources import ImageSequenceSource, create_image_source
from mmram.media.images import PixelLimits, check_pixel_limit, open_image
from mmram.media.sources import ClipSource
from mmram.utils.fileio import compute_sha256

_DEFAULT_LIMITS = PixelLimits()


class _ErrorTranslatingSource(FrameSource):
    """Wraps a source so that a decoder's exception for a corrupt file becomes `UnreadableError`."""

    def __init__(self, frame_source: FrameSource) -> None:
        self._source = frame_source
        self.timestamps, self.duration = frame_source.timestamps, frame_source.duration
        self.pixel_count = frame_source.pixel_count
        self.notes, self.keyframes = frame_source.notes, frame_source.keyframes

    @property
    def unexamined(self) -> str | None:
        return self._source.unexamined

    @unexamined.setter
    def unexamined(self, description: str | None) -> None:
        self._source.unexamined = description

    def get_pages(self) -> Sequence[FrameSource]:
        return [self if page is self._source else _ErrorTranslatingSource(page) for page in self._source.get_pages()]

    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        with translate_decode_errors():
            yield from self._source.read_frames(indices)

    def get_metadata(self) -> Mapping[Any, Any]:
        return self._source.get_metadata()


@contextmanager
def open_binary(source: Path | bytes | IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield a seekable binary file. It has no name, so that FFmpeg cannot guess a format from a suffix."""
    file: IO[bytes]
    with translate_decode_errors():
        if isinstance(source, Path):
            file = os.fdopen(os.open(_require_regular_file(source), os.O_RDONLY), 'rb')
        elif isinstance(source, bytes):
            file = io.BytesIO(source)
        elif isinstance(source, io.TextIOBase):
            raise UnreadableError("the file is open as text: open it with 'rb'", ReasonCode.INACCESSIBLE)
        elif getattr(source, 'closed', False):
            raise UnreadableError('the file is closed', ReasonCode.INACCESSIBLE)
        else:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(source, file)
    with file:
        yield file


def create_frame_source(
    file: IO[bytes],
    thread_count: int = 1,
    check_cancelled: Callable[[], None] = lambda: None,
    limits: PixelLimits = _DEFAULT_LIMITS,
) -> FrameSource:
    """Return the image or video in a file from `open_binary`. See `VideoSource` for the other arguments."""
    with translate_decode_errors():
        if (image := open_image(file, limits.photo)) is not None:
            return _ErrorTranslatingSource(create_image_source(image, check_cancelled, limits))
        from mmram.media.video import VideoSource  # imported lazily, since images do not need FFmpeg

        return _ErrorTranslatingSource(VideoSource(file, thread_count, check_cancelled, limits.frame))


def wrap_pillow_image(image: Image.Image, check_cancelled: Callable[[], None]) -> FrameSource:
    """Return a source for a caller's Pillow image, which may not be decoded yet."""
    check_pixel_limit(*image.size)
    with translate_decode_errors():
        return _ErrorTranslatingSource(create_image_source(image, check_cancelled, _DEFAULT_LIMITS, is_borrowed=True))


@contextmanager
def open_frame_source(source: ClipSource) -> Iterator[FrameSource]:
    """Open a clip of a dataset. A truncated one is rejected, since its frames would not be the protocol's."""
    if isinstance(source, tuple):
        yield _ErrorTranslatingSource(ImageSequenceSource(source))
        return
    with open_binary(source) as file:
        with translate_decode_errors():
            if truncation := find_truncation(file):
                raise UnreadableError(truncation)
        yield create_frame_source(file)


def compute_content_hash(source: ClipSource, frame_count: int = 3) -> str:
    """Return 32 hex digits that identify a clip under any name.

    They hash its file, or ``frame_count`` uniformly spaced images of an image sequence.
    """
    with translate_decode_errors():
        if isinstance(source, Path):
            return compute_sha256(_require_regular_file(source))[:32]
        digest = hashlib.sha256()
        for index in get_uniform_indices(len(source), frame_count):
            with suppress(OSError, UnreadableError):  # decoding the clip reports a missing image
                digest.update(read_bytes(source[index].file))
        return digest.hexdigest()[:32]


def _require_regular_file(path: Path) -> Path:
    """Return ``path``, or raise `UnreadableError`. Opening a FIFO would block indefinitely."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError, ValueError:  # the latter for a null byte in the name
        message = f'a broken link to {path.readlink()}' if path.is_symlink() else 'no such file'
        raise UnreadableError(message, ReasonCode.NOT_FOUND) from None
    if not stat.S_ISREG(mode):
        raise UnreadableError('not a regular file', ReasonCode.INACCESSIBLE)
    return path
