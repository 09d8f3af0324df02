"""Decodes groups of pictures (GOPs), each from its keyframe to its last requested frame."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, dropwhile
from typing import Any, NamedTuple

import av

from mmram.utils.parallel import map_with_prefetch

_MIN_SEEK_SECONDS = 5  # a shorter gap is demuxed without decoding


class Gop(NamedTuple):
    keyframe: int
    requested_pts: set[int]  # presentation timestamps. If empty, only the keyframe is decoded
    packets: Iterable[av.Packet]


DecodedGop = tuple[Gop, Iterable[av.VideoFrame]]


def read_gops(
    stream: av.VideoStream, demux: Callable[[], Iterator[av.Packet]], requested_pts: dict[int, set[int]]
) -> Iterator[Gop]:
    """Yield a GOP for each keyframe in ``requested_pts``. Its packets must be consumed before the next is requested."""
    container: Any = stream.container
    is_seekable = 'mpegts' not in container.format.name  # a transport stream has no index
    # An open GOP ends after the next keyframe, so the next GOP needs those packets again.
    gop_buffer: list[av.Packet] = []
    packets, last_pts = _buffer_current_gop(demux(), gop_buffer), 0
    for keyframe, gop_pts in requested_pts.items():
        if is_seekable and (keyframe - last_pts) * (stream.time_base or 1) > _MIN_SEEK_SECONDS:
            container.seek(keyframe, stream=stream)
            packets = _buffer_current_gop(demux(), gop_buffer := [])
        yield Gop(keyframe, gop_pts, _slice_packets(keyframe, gop_pts, chain(gop_buffer.copy(), packets)))
        last_pts = max(gop_pts, default=keyframe)


def decode_gop(decoder: av.VideoCodecContext, gop: Gop) -> Iterator[av.VideoFrame]:
    """Yield the decoded frames, skipping those that are neither requested nor referenced."""
    skip_mode: Any = 'NONREF' if decoder.name == 'h264' else 'DEFAULT'  # in other codecs, higher layers may use them
    for packet in gop.packets:
        decoder.skip_frame = 'DEFAULT' if packet.pts in gop.requested_pts else skip_mode
        yield from decoder.decode(packet)
    yield from decoder.decode(None)
    decoder.flush_buffers()


def decode_gops_in_parallel(
    decoders: Sequence[av.VideoCodecContext], gops: Iterable[Gop], check_cancelled: Callable[[], None]
) -> Generator[DecodedGop]:
    """Yield each GOP in order, with its keyframe and requested frames.

    Each decoder has its own thread. Decoded frames stay in memory until they are yielded.
    """
    idle_decoders, thread_state = list(decoders), threading.local()

    def assign_decoder() -> None:
        thread_state.decoder = idle_decoders.pop()

    def decode_requested_frames(gop: Gop) -> DecodedGop:
        frames = []
        for frame in decode_gop(thread_state.decoder, gop):
            check_cancelled()
            if frame.pts in gop.requested_pts or frame.pts == gop.keyframe:
                frames.append(frame)
        return gop, frames

    buffered_gops = (gop._replace(packets=list(gop.packets)) for gop in gops)
    with ThreadPoolExecutor(len(decoders), initializer=assign_decoder) as pool:
        yield from map_with_prefetch(pool, decode_requested_frames, buffered_gops, max_pending=2 * len(decoders))


def _buffer_current_gop(packets: Iterator[av.Packet], gop_buffer: list[av.Packet]) -> Iterator[av.Packet]:
    """Yield ``packets``, and keep those since the last keyframe in ``gop_buffer``."""
    for packet in packets:
        if packet.is_keyframe:
            gop_buffer.clear()
        gop_buffer.append(packet)
        yield packet


def _slice_packets(keyframe: int, requested_pts: set[int], packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Yield the packets from ``keyframe`` until all of ``requested_pts`` have been seen."""
    pending_pts = set(requested_pts)
    for packet in dropwhile(lambda packet: packet.pts != keyframe, packets):
        yield packet
        pending_pts.discard(packet.pts)
        if not pending_pts:
            return
