"""Frame sources that need no video decoder: images, animations, multi-page files, image sequences and arrays."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from threading import Lock
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageSequence

from mmram.errors import InputError, UnreadableError
from mmram.media.archives import read_bytes
from mmram.media.decoder_errors import translate_decode_errors
from mmram.media.formats import check_tiff_tags
from mmram.media.frames import DEFAULT_FPS, Frame, FrameSource
from mmram.media.images import (
    PixelLimits,
    check_pixel_limit,
    composite_on_background,
    convert_to_srgb_array,
    decode_image,
)
from mmram.media.pages import find_pages
from mmram.media.sources import Still

_ANIMATED_FORMATS = ('PNG', 'WEBP', 'AVIF')


class _ImageDecoder:
    """Serialises access to a Pillow image, which a caller may pass several times, or from several threads."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        # The state lives on the image, so that all its readers share it. A forked child must not inherit a held lock.
        self.lock, self._errors = vars(image).setdefault(f'_mmram_decoder_{os.getpid()}', (Lock(), {}))

    def decode_frame(self, index: int, pixel_limit: int, restore_position: bool = False) -> np.ndarray:
        with self.lock:
            if index in self._errors:  # after one failure, Pillow returns the partial image without an error
                raise UnreadableError(*self._errors[index])
            initial_index = self.image.tell()
            try:
                with translate_decode_errors():
                    if index != initial_index:
                        self.image.seek(index)
                    check_pixel_limit(*self.image.size, pixel_limit)
                    return convert_to_srgb_array(self.image)
            except UnreadableError as error:
                self._errors[index] = str(error), error.code
                raise
            finally:
                if restore_position and index != initial_index:
                    self.image.seek(initial_index)


def create_image_source(
    image: Image.Image, check_cancelled: Callable[[], None], limits: PixelLimits, is_borrowed: bool = False
) -> FrameSource:
    """Return the photo, animation or pages of ``image``. One that ``is_borrowed`` may have a closed file."""
    decoder = _ImageDecoder(image)
    with decoder.lock:
        check_tiff_tags(getattr(image, 'tag_v2', {}))
        if image.format in _ANIMATED_FORMATS and getattr(image, 'is_animated', False):
            check_pixel_limit(*image.size, limits.frame)
            first_index = int(image.info.get('default_image', False))  # shown only where animations are not
            durations = [_read_frame_duration(frame, check_cancelled) for frame in ImageSequence.Iterator(image)][
                first_index:
            ]
            return ImageSource(decoder, first_index, durations, image.width * image.height, limits.frame)
        pages = find_pages(image, check_cancelled, inspect_untyped=not is_borrowed)
    if len(pages) > 1:
        return PagedImage(decoder, pages, limits.photo)
    [(index, pixel_count)] = pages.items()
    return ImageSource(decoder, index, [1 / DEFAULT_FPS], pixel_count, limits.photo)


class ImageSource(FrameSource):
    """A photo or an animation: consecutive frames of a Pillow image, with their ``durations`` in seconds."""

    def __init__(
        self, decoder: _ImageDecoder, first_index: int, durations: Sequence[float], pixel_count: int, pixel_limit: int
    ) -> None:
        super().__init__(np.cumsum([0, *durations[:-1]]), sum(durations), pixel_count)
        self._decoder, self._first_index, self._pixel_limit = decoder, first_index, pixel_limit

    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        for index in indices:
            yield Frame(index, self._decoder.decode_frame(self._first_index + index, self._pixel_limit))

    def get_metadata(self) -> Mapping[Any, Any]:
        return self._decoder.image.info


class PagedImage(FrameSource):
    """The independent images of one file, as returned by `find_pages`. A page that cannot be decoded is unexamined."""

    def __init__(self, decoder: _ImageDecoder, pages: Mapping[int, int], pixel_limit: int) -> None:
        super().__init__(np.arange(len(pages)) / DEFAULT_FPS, len(pages) / DEFAULT_FPS, max(pages.values()))
        self._decoder, self._pages, self._pixel_limit = decoder, list(pages.items()), pixel_limit
        self._failed_indices: set[int] = set()

    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        for index in indices:
            try:
                image = self._decoder.decode_frame(self._pages[index][0], self._pixel_limit, restore_position=True)
            except UnreadableError as error:
                self._failed_indices.add(index)
                if len(self._failed_indices) == len(self):
                    raise
                self.mark_unexamined(f'Page {index + 1} of {len(self)} was not examined: {error}')
            else:
                yield Frame(index, image)

    def get_pages(self) -> Sequence[FrameSource]:
        return [_Page(self, index, pixel_count) for index, (_, pixel_count) in enumerate(self._pages)]

    def get_metadata(self) -> Mapping[Any, Any]:
        return self._decoder.image.info


class _Page(FrameSource):
    def __init__(self, parent: PagedImage, index: int, pixel_count: int) -> None:
        super().__init__([0], 1 / DEFAULT_FPS, pixel_count)
        self._parent, self._page_index = parent, index

    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        return (frame._replace(number=0) for frame in self._parent.read_frames([self._page_index for _ in indices]))


def _read_frame_duration(frame: Image.Image, check_cancelled: Callable[[], None]) -> float:
    """Return the duration of an animation's current frame, in seconds."""
    check_cancelled()
    frame.load()  # WebP provides the duration only after decoding
    return frame.info.get('duration', 0) / 1000 or 1 / DEFAULT_FPS


class ImageSequenceSource(FrameSource):
    """A clip that is stored as image files. Each frame keeps the number that its dataset gives it."""

    def __init__(self, stills: Sequence[Still]) -> None:
        super().__init__(np.arange(len(stills)) / DEFAULT_FPS, len(stills) / DEFAULT_FPS)
        self._stills = stills

    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        errors = []
        for still in (self._stills[index] for index in indices):
            try:
                with translate_decode_errors():
                    frame = Frame(still.index, decode_image(read_bytes(still.file)), _read_landmarks(still))
            except UnreadableError as error:
                errors.append(UnreadableError(f'{still.file.name}: {error}', error.code))
                self.add_note(f'{still.file.name} is skipped: {error}')
            else:
                yield frame
        if errors and len(errors) == len(indices):
            raise errors[0]


def _read_landmarks(still: Still) -> np.ndarray | None:
    try:
        return None if still.landmarks is None else np.load(still.landmarks).astype(np.float32).reshape(81, 2)
    except ValueError, EOFError:
        raise UnreadableError('its landmark file does not contain an (81, 2) array') from None


class ArraySource(FrameSource):
    """An (H, W) or (H, W, C) image, or a (T, H, W, C) video with the frame rate ``fps``."""

    def __init__(self, array: np.ndarray, channel_order: str, fps: float) -> None:
        video = array if array.ndim == 4 else np.atleast_3d(array)[None]
        has_valid_shape = 2 <= array.ndim <= 4 and array.size and video.shape[3] in (1, 3, 4)
        if array.dtype != np.uint8 or not has_valid_shape or channel_order not in ('bgr', 'rgb'):
            raise InputError(
                f'The array has dtype {array.dtype} and shape {array.shape}, with channel_order={channel_order!r}. '
                "Pass uint8 of shape (H, W, 3) or (T, H, W, 3), with channel_order 'bgr' or 'rgb'."
            )
        super().__init__(np.arange(len(video)) / fps, len(video) / fps, video.shape[1] * video.shape[2])
        self._video, self._channel_order = video, channel_order

    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        for index in indices:
            pixels = self._video[index]
            if pixels.shape[2] == 1:
                yield Frame(index, cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))
                continue
            image = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if self._channel_order == 'bgr' else cv2.COLOR_RGBA2RGB)
            yield Frame(index, image if pixels.shape[2] == 3 else composite_on_background(image, pixels[..., 3]))
