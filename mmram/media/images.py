"""Decodes and encodes single images."""

import io
import struct
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import kornia_rs
import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from mmram.errors import ReasonCode, UnreadableError
from mmram.media.decoder_errors import translate_decode_errors
from mmram.media.formats import check_format, create_decoder_error, create_header_error, identify_image
from mmram.media.hdr import convert_to_srgb, needs_conversion
from mmram.media.jpeg import restore_end_marker
from mmram.utils.fileio import write_bytes

MAX_PIXELS = 150_000_000  # an 8K frame has 33 million
_FORMATS = ('JPEG', 'PNG', 'WEBP', 'BMP', 'TIFF', 'AVIF')
_HEIF_BRANDS = (b'ftyphe', b'ftypmi', b'ftypms')
_BACKGROUND_LEVEL = 128  # the grey behind transparent pixels
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# An editor's history can exceed Pillow's limit for one text chunk. The limit for all chunks still applies.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


class PixelLimits(NamedTuple):
    """The maximum pixel counts of an input."""

    photo: int = MAX_PIXELS
    frame: int = MAX_PIXELS  # of a video or an animation, whose decoder buffers several frames


def check_pixel_limit(width: int, height: int, pixel_limit: int = MAX_PIXELS) -> None:
    if width * height > pixel_limit:
        message = f'too large: {width} x {height} is over the limit of {pixel_limit:,} pixels'
        raise UnreadableError(message, ReasonCode.LIMIT_EXCEEDED)


def open_image(file: IO[bytes], pixel_limit: int = MAX_PIXELS) -> Image.Image | None:
    """Return the lazily decoded image in ``file``, or None if its content is not an image."""
    check_format(file)
    image_format = identify_image(file)
    # Pillow reports any text that begins with 'BM' as a corrupt BMP.
    formats = [name for name in _FORMATS if name != 'BMP' or image_format == 'BMP']
    file.seek(4)
    if file.read(6) in _HEIF_BRANDS:
        import pillow_heif

        pillow_heif.register_heif_opener()
        formats.append('HEIF')
    file.seek(0)
    try:
        image = Image.open(file, formats=formats)
    except UnidentifiedImageError:
        if image_format:
            raise create_header_error(file, image_format) from None
        return None
    except Image.DecompressionBombError:
        raise UnreadableError(
            f'too large: over the limit of {pixel_limit:,} pixels', ReasonCode.LIMIT_EXCEEDED
        ) from None
    check_pixel_limit(*image.size, pixel_limit)
    if image.format == 'AVIF':
        image.info['nclx_profile'] = _read_nclx_profile(file)
    return image


def _read_nclx_profile(file: IO[bytes]) -> dict[str, int] | None:
    """Return an AVIF's colour tags, which Pillow omits, under the keys that pillow-heif uses."""
    file.seek(0)
    if len(tags := file.read(4096).partition(b'colrnclx')[2][:4]) < 4:
        return None
    return {'color_primaries': int.from_bytes(tags[:2]), 'transfer_characteristics': int.from_bytes(tags[2:])}


def convert_to_srgb_array(image: Image.Image) -> np.ndarray:
    """Return the (H, W, 3) uint8 pixels that a viewer displays: upright, in sRGB, and composited on grey."""
    try:
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            image = restore_end_marker(image)
        image.load()
    except UnreadableError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if getattr(error, 'errno', None):  # from the file system: `translate_decode_errors` classifies it
            raise
        raise create_decoder_error(error) from None
    profile, nclx_profile = image.info.get('icc_profile'), image.info.get('nclx_profile')
    with suppress(SyntaxError, ValueError, struct.error):  # a viewer ignores EXIF that it cannot read
        if (transpose := _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
            image = image.transpose(transpose)
    if image.mode.startswith('I;16'):  # Pillow's own conversion would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ('I', 'F'):
        message = '32-bit samples have no agreed range: save the image with 8 or 16 bits'
        raise UnreadableError(message, ReasonCode.UNSUPPORTED_FORMAT)
    if not image.has_transparency_data:
        return _apply_color_profile(image, profile, nclx_profile)
    image = image.convert('RGBA')
    return composite_on_background(
        _apply_color_profile(image, profile, nclx_profile), np.asarray(image.getchannel('A'))
    )


def _apply_color_profile(image: Image.Image, profile: bytes | None, nclx_profile: dict[str, int] | None) -> np.ndarray:
    if profile:
        from PIL import ImageCms

        with suppress(OSError, ImageCms.PyCMSError):  # a viewer ignores an invalid or mismatched profile
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if 'sRGB' not in ImageCms.getProfileDescription(source):
                opaque = image if image.mode in ('L', 'CMYK') else image.convert('RGB')
                return np.array(
                    ImageCms.profileToProfile(opaque, source, ImageCms.createProfile('sRGB'), outputMode='RGB')
                )
    pixels = np.array(image if image.mode == 'RGB' else image.convert('RGB'))
    if nclx_profile and not profile:
        primaries, transfer = nclx_profile['color_primaries'], nclx_profile['transfer_characteristics']
        if needs_conversion(primaries, transfer):
            return convert_to_srgb(pixels * np.uint16(257), primaries, transfer)
    return pixels


def composite_on_background(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) ``image`` blended over grey by the (H, W) uint8 ``alpha``."""
    if alpha.min() == 255:
        return np.ascontiguousarray(image)
    opacity = alpha / np.float32(255)
    return cv2.blendLinear(
        np.ascontiguousarray(image), np.full(image.shape, _BACKGROUND_LEVEL, np.uint8), opacity, 1 - opacity
    )


def decode_image(content: bytes) -> np.ndarray:
    """Return an image file's content as (H, W, 3) uint8 sRGB. Raise `UnreadableError` if it cannot be decoded."""
    with translate_decode_errors():
        if (image := open_image(io.BytesIO(content))) is None:
            raise UnreadableError('not an image in a supported format', ReasonCode.UNSUPPORTED_FORMAT)
        return convert_to_srgb_array(image)


def encode_png(image: np.ndarray) -> bytes:
    return kornia_rs.image.Image(image).encode('png', compress_level=1)  # four times as fast as OpenCV, and smaller


def decode_png(content: bytes) -> np.ndarray:
    """Return the array that `encode_png` encoded. Use `decode_image` for an untrusted file."""
    try:
        return kornia_rs.image.Image.decode(content).data
    except Exception as error:
        if type(error) not in (Exception, ValueError):  # kornia-rs raises no more specific type
            raise
        raise UnreadableError(str(error)) from None


def write_png(path: Path, image: np.ndarray) -> None:
    write_bytes(path, encode_png(image))


def encode_jpeg(image: np.ndarray, quality: int = 90) -> bytes:
    _, content = cv2.imencode('.jpg', cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return content.tobytes()


def decode_jpeg(content: bytes) -> np.ndarray:
    """Return the RGB array that `encode_jpeg` encoded."""
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
