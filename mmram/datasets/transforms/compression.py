"""Compression that the views share, so that a model does not mistake codec artifacts for a fake."""

from fractions import Fraction

import av
import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmram.datasets.transforms.shared_augmentation import map_views
from mmram.datasets.transforms.warping import sample_log_uniform
from mmram.face_detection.geometry import downscale_image
from mmram.media.images import decode_jpeg, encode_jpeg
from mmram.registry import TRANSFORMS

_MOTION_STD = 0.8  # pixels per frame


@TRANSFORMS.register_module()
class SharedCompression(BaseTransform):
    """Compresses every view with H.264 or JPEG at the same random quality.

    Args:
        video: The probability of H.264.
        crf: The range of x264's constant rate factor. Higher is lower quality.
        sides: Before H.264, the crop is downscaled to at most a size from this range, in pixels.
        jpeg: The probability of JPEG for the other samples, at a ``quality`` from that range.
    """

    def __init__(
        self,
        video: float = 0.7,
        crf: tuple[int, int] = (18, 32),
        sides: tuple[float, float] = (110, 400),
        jpeg: float = 0.6,
        quality: tuple[int, int] = (40, 100),
    ) -> None:
        self.video, self.crf, self.sides, self.jpeg, self.quality = video, crf, sides, jpeg, quality

    def transform(self, results: dict) -> dict:
        rng = results['rng']
        if rng.random() < self.video:
            size = sample_log_uniform(rng, self.sides)
            crf, motion = int(rng.integers(*self.crf, endpoint=True)), rng.normal(0, _MOTION_STD, 2)
            return map_views(results, lambda view: compress_h264(downscale_image(view, size), crf, motion))
        if rng.random() < self.jpeg:
            quality = int(rng.integers(*self.quality, endpoint=True))
            return map_views(results, lambda view: decode_jpeg(encode_jpeg(view, quality)))
        return results


def compress_h264(image: np.ndarray, crf: int, motion: np.ndarray) -> np.ndarray:
    """Return the last of three encoded frames in which ``image`` moves by ``motion`` pixels per frame.

    It is a predicted frame, as most frames of a video are.
    """
    height, width = image.shape[:2]
    size = (width + width % 2, height + height % 2)
    encoder, decoder = av.CodecContext.create('libx264', 'w'), av.CodecContext.create('h264', 'r')
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = *size, 'yuv420p', Fraction(1, 25)
    encoder.options = {'crf': str(crf), 'preset': 'veryfast', 'tune': 'zerolatency'}
    encoder.thread_count = decoder.thread_count = 1
    packets = []
    for frames_left in (2, 1, 0):
        shift = np.column_stack([np.eye(2), frames_left * motion])
        moved = cv2.warpAffine(image, shift, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        packets += encoder.encode(av.VideoFrame.from_ndarray(moved, 'rgb24').reformat(format='yuv420p', threads=1))
    frames = [frame for packet in [*packets, *encoder.encode(None), None] for frame in decoder.decode(packet)]
    return frames[-1].to_ndarray(format='rgb24', threads=1)[:height, :width]
