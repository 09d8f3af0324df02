"""Converts a decoded video frame to the RGB image that a player displays."""

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.reformatter import VideoReformatter

from mmram.media.hdr import convert_to_srgb, needs_conversion
from mmram.media.images import check_pixel_limit, composite_on_background
from mmram.media.matrices import SCALER_MATRICES, apply_matrix, select_matrix
from mmram.media.yuv444 import convert_yuv444_to_rgb, is_yuv444


class DisplayTransform:
    """Applies the colour conversion, ``pixel_aspect_ratio`` (width / height) and display matrix of one stream."""

    def __init__(self, pixel_aspect_ratio: float) -> None:
        self._pixel_aspect_ratio = pixel_aspect_ratio if 1 / 4 <= pixel_aspect_ratio <= 4 else 1
        self._reformatter = VideoReformatter()
        self._has_display_matrix: bool | None = None

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        """Return the frame as an (H, W, 3) uint8 sRGB image."""
        check_pixel_limit(frame.width, frame.height)
        frame.colorspace = select_matrix(frame)
        if frame.colorspace not in SCALER_MATRICES:
            image = apply_matrix(frame, self._get_display_width(frame))
        elif needs_conversion(frame.color_primaries, frame.color_trc):
            image = self._reformat_frame(frame, 'rgb48le').to_ndarray()
            image = convert_to_srgb(image, frame.color_primaries, frame.color_trc)
        elif frame.format.has_palette or any(component.is_alpha for component in frame.format.components):
            image = self._reformat_frame(frame, 'rgba').to_ndarray()
            image = composite_on_background(image[..., :3], image[..., 3])
        elif is_yuv444(frame) and self._pixel_aspect_ratio == 1:
            image = convert_yuv444_to_rgb(frame)
        else:
            image = self._reformat_frame(frame, 'rgb24').to_ndarray()
        # A flip has no rotation angle. Reading side data keeps a frame in memory, so only the first frame is probed.
        if (frame.rotation or self._has_display_matrix is not False) and (
            matrix := frame.side_data.get(Type.DISPLAYMATRIX)
        ):
            self._has_display_matrix = True
            image = _apply_display_matrix(image, np.frombuffer(bytes(matrix), np.int32))
        self._has_display_matrix = bool(self._has_display_matrix)
        return np.ascontiguousarray(image)

    def _get_display_width(self, frame: av.VideoFrame) -> int:
        return max(round(frame.width * self._pixel_aspect_ratio), 1)

    def _reformat_frame(self, frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
        width = self._get_display_width(frame)
        return self._reformatter.reformat(frame, width, format=pixel_format, interpolation='BICUBIC', threads=1)


def _apply_display_matrix(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return ``image`` rotated by quarter turns and flipped. The matrix maps (x, y) to (ax + cy, bx + dy)."""
    a, b, _, c, d = matrix[:5].tolist()
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
