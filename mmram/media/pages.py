"""Finds the independent images of a TIFF, HEIF or MPO file. Thumbnails, masks and gain maps are not pages."""

from collections.abc import Callable
from itertools import count
from typing import Any

from PIL import Image

from mmram.errors import ReasonCode, UnreadableError
from mmram.media.decoder_errors import translate_decode_errors

MAX_PAGES = 1000
_SUBFILE_TYPE, _REDUCED_OR_MASK = 254, 0b101  # a TIFF tag, and its bits
_MP_ENTRIES = 0xB002
_AUXILIARY_MARKERS = (b'hdr-gain-map', b'HDRGainMap', b'AuxiliaryImageType', b'urn:iso:std:iso:ts:21496')


def find_pages(image: Any, check_cancelled: Callable[[], None], inspect_untyped: bool = True) -> dict[int, int]:
    """Return each page's pixel count by its Pillow frame index. It is 0 for a page whose header cannot be read.

    Without ``inspect_untyped``, the further images of a JPEG count only if the file's index declares them as views.
    """
    initial_index, primary_pixels = image.tell(), image.width * image.height
    if image.format not in ('TIFF', 'HEIF', 'MPO') or not getattr(image, 'is_animated', False):
        return {initial_index: primary_pixels}
    pages = {}
    for index in count() if image.format == 'TIFF' else range(image.n_frames):
        check_cancelled()
        mp_type = image.mpinfo[_MP_ENTRIES][index]['Attribute']['MPType'] if image.format == 'MPO' and index else ''
        is_untyped = bool(mp_type) and not mp_type.startswith('Multi-Frame')
        if 'Thumbnail' in mp_type or (is_untyped and not inspect_untyped):
            continue
        try:
            with translate_decode_errors():
                if not _seek_frame(image, index):
                    break
                if not (_is_auxiliary_jpeg(image, primary_pixels) if is_untyped else _is_auxiliary_tiff(image)):
                    pages[index] = image.width * image.height
        except UnreadableError:
            if not is_untyped:  # editors remove a photo's gain map, and keep the index that lists it
                pages[index] = 0
        if len(pages) > MAX_PAGES:
            raise UnreadableError(f'too many pages: the limit is {MAX_PAGES:,}', ReasonCode.LIMIT_EXCEEDED)
    image.seek(initial_index)
    return pages or {initial_index: primary_pixels}


def _seek_frame(image: Image.Image, index: int) -> bool:
    """Seek to frame ``index``, and return whether it exists. A TIFF states no frame count."""
    try:
        image.seek(index)
    except EOFError:
        return False
    return True


def _is_auxiliary_tiff(image: Any) -> bool:
    subfile_type = image.tag_v2.get(_SUBFILE_TYPE) if image.format == 'TIFF' else None
    return isinstance(subfile_type, int) and bool(subfile_type & _REDUCED_OR_MASK)


def _is_auxiliary_jpeg(image: Any, primary_pixels: int) -> bool:
    is_small_map = image.mode == 'L' and image.width * image.height < primary_pixels
    return is_small_map or any(marker in segment for _, segment in image.applist for marker in _AUXILIARY_MARKERS)
