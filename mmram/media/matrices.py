"""Selects a frame's colour matrix, and applies those that FFmpeg's scaler lacks. The code points are ITU-T H.273's."""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from mmram.errors import ReasonCode, UnreadableError
from mmram.media.hdr import HLG, PQ, convert_to_srgb, encode_srgb, linearize_signal

BT709, BT601 = 1, 5
_UNSPECIFIED = (2, 3)
_YCGCO, _BT2020, _CONSTANT_LUMINANCE, _DERIVED, _DERIVED_CONSTANT_LUMINANCE, _ICTCP = 8, 9, 10, 12, 13, 14
SCALER_MATRICES = (0, BT709, 4, BT601, 6, 7, _BT2020)
_BT2020_PRIMARIES = 9
_YCGCO_TO_RGB = np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])
# The inverses of the matrices in ITU-R BT.2100.
_LMS_TO_RGB = np.linalg.inv(np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096)
_ICTCP_TO_LMS = {
    PQ: np.linalg.inv(np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096),
    HLG: np.linalg.inv(np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096),
}


def select_matrix(frame: av.VideoFrame) -> int:
    """Return the frame's matrix. Like players, assume BT.709 for an untagged frame larger than standard definition."""
    if frame.colorspace in _UNSPECIFIED:
        return BT709 if frame.width >= 1280 or frame.height > 576 else BT601
    derived_matrices = {
        (_DERIVED, BT709): BT709,
        (_DERIVED, _BT2020_PRIMARIES): _BT2020,
        (_DERIVED_CONSTANT_LUMINANCE, _BT2020_PRIMARIES): _CONSTANT_LUMINANCE,
    }
    return derived_matrices.get((frame.colorspace, frame.color_primaries), frame.colorspace)


def apply_matrix(frame: av.VideoFrame, width: int) -> np.ndarray:
    """Return 8-bit sRGB of this ``width`` for a frame whose matrix is not among `SCALER_MATRICES`."""
    matrix, primaries, transfer = frame.colorspace, frame.color_primaries, frame.color_trc
    if matrix not in (_YCGCO, _CONSTANT_LUMINANCE, _ICTCP):
        message = f'its colour matrix (code point {matrix} of H.273) is not supported: convert it to BT.709'
        raise UnreadableError(message, ReasonCode.UNSUPPORTED_FORMAT)
    frame.colorspace = BT601  # so that the scaler accepts it. From YUV to YUV it applies no matrix
    frame = frame.reformat(width, format='yuv444p16le', interpolation='BICUBIC', threads=1)
    planes = [np.frombuffer(plane, '<u2').reshape(plane.height, -1)[:, :width] for plane in frame.planes]
    black, luma_range, chroma_range = (0, 255, 255) if frame.color_range == ColorRange.JPEG else (16, 219, 224)
    signal = (np.dstack(planes) / np.float32(256) - np.float32([black, 128, 128])) / np.float32(
        [luma_range, chroma_range, chroma_range]
    )
    if matrix == _ICTCP:
        lms = cv2.transform(signal, _ICTCP_TO_LMS.get(transfer, _ICTCP_TO_LMS[PQ])).clip(0, 1)
        return encode_srgb(cv2.transform(linearize_signal(lms, transfer), _LMS_TO_RGB), primaries, transfer)
    rgb = cv2.transform(signal, _YCGCO_TO_RGB) if matrix == _YCGCO else _invert_constant_luminance(signal)
    return convert_to_srgb((rgb.clip(0, 1) * 65535).astype(np.uint16), primaries, transfer)


def _invert_constant_luminance(signal: np.ndarray) -> np.ndarray:
    """Return R'G'B' for Y'CbCr as in table 4 of ITU-R BT.2020. Green follows from the others in linear light."""
    luma, blue_difference, red_difference = np.moveaxis(signal, 2, 0)
    blue = luma + blue_difference * np.where(blue_difference <= 0, 1.9404, 1.5816)
    red = luma + red_difference * np.where(red_difference <= 0, 1.7184, 0.9936)
    luminance, red_light, blue_light = (
        np.where(channel < 0.081, channel / 4.5, ((channel.clip(0) + 0.099) / 1.099) ** (1 / 0.45))
        for channel in (luma, red, blue)
    )
    green_light = ((luminance - 0.2627 * red_light - 0.0593 * blue_light) / 0.678).clip(0)
    green = np.where(green_light < 0.018, 4.5 * green_light, 1.099 * green_light**0.45 - 0.099)
    return np.dstack([red, green, blue])
