"""Distinguishes a format that is not supported from a corrupt file in a supported one."""

import re
import struct
from collections.abc import Mapping
from typing import IO, Any

from PIL import JpegImagePlugin, TiffImagePlugin

from mmram.errors import ReasonCode, UnreadableError, get_first_line

_RAW_HINT = 'export the full image as JPEG, PNG or TIFF'
_CONVERSION_HINT = 'convert it to PNG'
_EXTRACTION_HINT = 'extract its images and videos'
# Decoders would open several of these, and return a thumbnail or noise.
_UNSUPPORTED_SIGNATURES = {
    rb'II\*\x00.{4}(CR\x02|IIII)|.{4}ftypcrx |II\x1a\x00{3}HEAPCCDR'
    rb'|FUJIFILMCCD-RAW|IIR[OS]|MMOR|IIU\x00|FOVb|\x00MRM': (f'camera raw is not supported: {_RAW_HINT}'),
    rb'\xff\x0a|\x00{3}\x0cJXL ': f'JPEG XL is not supported: {_CONVERSION_HINT}',
    rb'\xff\x4f\xff\x51|\x00{3}\x0cjP  ': f'JPEG 2000 is not supported: {_CONVERSION_HINT}',
    rb'8BPS\x00': f'PSD is not supported: {_CONVERSION_HINT}',
    rb'%PDF-': f'PDF is not supported: {_EXTRACTION_HINT}',
    rb'PK\x03\x04|Rar!\x1a|7z\xbc\xaf|\x1f\x8b\x08|.{257}ustar': f'an archive is not supported: {_EXTRACTION_HINT}',
}
_IMAGE_SIGNATURES = {
    'JPEG': rb'\xff\xd8\xff',
    'PNG': rb'\x89PNG',
    'WebP': rb'RIFF.{4}WEBP',
    'BMP': rb'BM.{12}[\x0c-\x7c]\x00{3}',
    'TIFF': rb'II[*+]\x00|MM\x00[*+]',
    'HEIF': rb'.{4}ftyp(hei[cx]|mif1)',
    'AVIF': rb'.{4}ftypavif',
}
_HEADER_BYTES = 512
_SUBFILE_TYPE, _IMAGE_WIDTH, _PHOTOMETRIC, _SUB_IFDS, _DNG_VERSION = 254, 256, 262, 330, 50706
_SENSOR_PHOTOMETRICS = (32803, 34892)  # a colour filter array, and linear raw


def check_format(file: IO[bytes]) -> None:
    """Raise `UnreadableError` if ``file`` is empty, or has the signature of a format that is not supported."""
    if not (header := _read_header(file)):
        raise UnreadableError('the file is empty')
    for signature, message in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, header, re.DOTALL):
            raise UnreadableError(message, ReasonCode.UNSUPPORTED_FORMAT)
    if identify_image(file) == 'TIFF':
        check_tiff_tags(_read_tiff_tags(file))


def check_tiff_tags(tags: Mapping[int, Any]) -> None:
    """Reject camera raw in a TIFF container. Its first image, which has these ``tags``, is usually a thumbnail."""
    if _DNG_VERSION in tags:
        raise UnreadableError(f'camera raw (DNG) is not supported: {_RAW_HINT}', ReasonCode.UNSUPPORTED_FORMAT)
    is_thumbnail = tags.get(_SUBFILE_TYPE) == 1 or _IMAGE_WIDTH not in tags
    if tags.get(_PHOTOMETRIC) in _SENSOR_PHOTOMETRICS or (is_thumbnail and _SUB_IFDS in tags):
        raise UnreadableError(f'camera raw is not supported: {_RAW_HINT}', ReasonCode.UNSUPPORTED_FORMAT)


def identify_image(file: IO[bytes]) -> str | None:
    """Return the supported image format whose signature begins ``file``, or None."""
    header = _read_header(file)
    return next((name for name, signature in _IMAGE_SIGNATURES.items() if re.match(signature, header, re.DOTALL)), None)


def create_header_error(file: IO[bytes], image_format: str) -> UnreadableError:
    """Return the error for a file that has the signature of ``image_format``, and that Pillow does not identify."""
    if image_format == 'TIFF':
        tags = _read_tiff_tags(file)
        if TiffImagePlugin.STRIPOFFSETS in tags or TiffImagePlugin.TILEOFFSETS in tags:
            message = f'the pixel format or compression of this TIFF is not supported: {_CONVERSION_HINT}'
            return UnreadableError(message, ReasonCode.UNSUPPORTED_FORMAT)
    if image_format == 'JPEG':
        file.seek(0)
        try:
            JpegImagePlugin.JpegImageFile(file)
        except SyntaxError as error:  # Image.open discards the cause, such as 12-bit samples
            return create_decoder_error(error)
    return UnreadableError(f'truncated or corrupt {image_format} header')


def create_decoder_error(error: Exception) -> UnreadableError:
    """Return the error for an image decoder's exception. Only its message distinguishes the two causes."""
    if re.search('unsupported|not supported|cannot handle|no decoding plugin', cause := get_first_line(error), re.I):
        return UnreadableError(f'this variant of the format is not supported ({cause})', ReasonCode.UNSUPPORTED_FORMAT)
    return UnreadableError(f'truncated or corrupt ({cause})')


def _read_header(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(_HEADER_BYTES)


def _read_tiff_tags(file: IO[bytes]) -> Mapping[int, Any]:
    """Return the tags of the first image, even one that Pillow cannot decode."""
    header = _read_header(file)
    try:
        tags = TiffImagePlugin.ImageFileDirectory_v2(header[: 16 if b'+' in header[2:4] else 8])
        file.seek(tags.next)
    except struct.error, OverflowError, ValueError:
        return {}
    tags.load(file)
    return tags
