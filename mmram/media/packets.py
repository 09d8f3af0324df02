"""Indexes a video's frame timestamps and keyframes from its packets, without decoding."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import av
import numpy as np

# In these, one packet is one frame and carries that frame's timestamp.
_INDEXABLE_CONTAINERS = ('mov', 'matroska', 'mpegts', 'flv', 'avi')
_INDEXABLE_CODECS = ('h264', 'hevc', 'vp9', 'av1', 'mpeg4', 'mjpeg', 'prores', 'ffv1')
_PROGRESSIVE_FIELD_ORDERS = (0, 1)  # FFmpeg's values for unknown and progressive
_UNCODED_BYTES = 7  # an MPEG-4 packet this short repeats the previous frame, and decodes to no frame


@dataclass(frozen=True)
class PacketIndex:
    """Presentation timestamps, in units of the stream's time base."""

    frames: np.ndarray  # increasing
    keyframes: np.ndarray  # increasing

    @classmethod
    def from_packets(cls, stream: av.VideoStream, packets: Iterable[av.Packet]) -> Self | None:
        """Return the index, or None if the stream must be decoded: its format is not indexable, or it is irregular or
        corrupt.
        """
        if not _has_frame_timestamps(stream):
            return None
        codec, extradata = stream.codec_context.codec.canonical_name, stream.codec_context.extradata or b''
        is_length_prefixed = codec in ('h264', 'hevc') and extradata[:1] == b'\1'
        frames, keyframes = [], []
        for packet in packets:
            if packet.pts is None or packet.is_corrupt or (is_length_prefixed and not _has_valid_nal_length(packet)):
                return None
            if codec == 'mpeg4' and packet.size <= _UNCODED_BYTES:
                return None
            if packet.is_keyframe:
                keyframes.append(packet.pts)
            if not packet.is_discard:  # an edit list keeps packets that are decoded but not displayed
                frames.append(packet.pts)
        index = cls(np.sort(frames), np.array(keyframes))
        is_increasing = all((np.diff(timestamps) > 0).all() for timestamps in (index.frames, index.keyframes))
        return index if frames and keyframes and is_increasing and keyframes[0] <= index.frames[0] else None

    def group_by_keyframe(self, requested_pts: Iterable[int]) -> dict[int, set[int]]:
        """Return ``requested_pts`` grouped by the keyframe from which each is decoded."""
        pts_by_keyframe: dict[int, set[int]] = {}
        for pts in requested_pts:
            pts_by_keyframe.setdefault(int(self.keyframes[self.keyframes.searchsorted(pts, 'right') - 1]), set()).add(
                pts
            )
        return pts_by_keyframe


def _has_frame_timestamps(stream: av.VideoStream) -> bool:
    container, decoder = stream.container.format.name.partition(',')[0], stream.codec_context
    if container == 'avi' and decoder.has_b_frames:  # AVI stores only the decoding order
        return False
    return (
        container in _INDEXABLE_CONTAINERS
        and decoder.codec.canonical_name in _INDEXABLE_CODECS
        and decoder.field_order in _PROGRESSIVE_FIELD_ORDERS
    )


def _has_valid_nal_length(packet: av.Packet) -> bool:
    """Return whether an H.264 or HEVC packet in MP4 or Matroska begins with a plausible NAL unit length."""
    return 0 < int.from_bytes(memoryview(packet)[:4]) <= packet.size - 4
