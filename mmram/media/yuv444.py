"""Converts 8-bit YUV 4:4:4 video in BT.601 or BT.709, the format of FaceForensics++, to RGB.

FFmpeg runs its scaler even at an unchanged size. These weighted sums are several times as fast, and give identical
pixels for every colour in the standard's range. Outside it, FFmpeg's brightest blues overflow to 0, and these saturate.
"""

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

# The standards' factors at FFmpeg's precision of 13 bits, at which float32 represents every sum exactly.
_LUMA_FACTOR = 9539 / 2**13
_BT601, _BT709 = (13075, -3209, -6660, 16525), (14686, -1747, -4366, 17305)  # red of V, green of U and V, blue of U
_CHROMA_FACTORS = {1: _BT709, 5: _BT601, 6: _BT601}  # by the matrix's code point in H.273
_LUMA_OFFSET = -16 * _LUMA_FACTOR + 2**-14  # the epsilon rounds halves up, as FFmpeg does


def is_yuv444(frame: av.VideoFrame) -> bool:
    """Return whether `convert_yuv444_to_rgb` supports the frame."""
    is_limited_range = frame.color_range != ColorRange.JPEG
    return frame.format.name == 'yuv444p' and frame.colorspace in _CHROMA_FACTORS and is_limited_range


def convert_yuv444_to_rgb(frame: av.VideoFrame) -> np.ndarray:
    """Return the frame as an (H, W, 3) uint8 RGB image."""
    y, u, v = (np.asarray(plane).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes)
    red_v, green_u, green_v, blue_u = (factor / 2**13 for factor in _CHROMA_FACTORS[frame.colorspace])
    red = cv2.addWeighted(y, _LUMA_FACTOR, v, red_v, _LUMA_OFFSET - 128 * red_v)
    blue = cv2.addWeighted(y, _LUMA_FACTOR, u, blue_u, _LUMA_OFFSET - 128 * blue_u)
    green_chroma = cv2.addWeighted(u, green_u, v, green_v, -128 * (green_u + green_v), dtype=cv2.CV_32F)
    green = cv2.addWeighted(y, _LUMA_FACTOR, green_chroma, 1, _LUMA_OFFSET, dtype=cv2.CV_8U)
    return cv2.merge([red, green, blue])
