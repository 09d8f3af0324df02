"""Decodes only the packets that the requested frames need. The pixels equal those of sequential decoding."""

import errno
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from typing import IO, cast

import av
import numpy as np
from av.stream import Disposition
from av.video.frame import PictureType

from mmram.errors import ReasonCode, UnreadableError, get_first_line
from mmram.media.containers import find_truncation, identify_container
from mmram.media.display import DisplayTransform
from mmram.media.frames import DEFAULT_FPS, Frame, FrameSource
from mmram.media.gop import DecodedGop, Gop, decode_gop, decode_gops_in_parallel, read_gops
from mmram.media.images import MAX_PIXELS, check_pixel_limit
from mmram.media.packets import PacketIndex

# FFmpeg gets an open file without a name. It may open no other file or URL, and no playlist format is allowed.
_DEMUXER_OPTIONS = {
    'protocol_whitelist': 'none',
    'format_whitelist': 'mov,matroska,avi,gif,mpeg,mpegts,mpegvideo,flv,asf,ogg,mxf',
}
# Both bound the memory of parallel decoding: the decoder count, and the requested frames per GOP.
_MAX_DECODERS, _MAX_PARALLEL_GOP_FRAMES = 4, 4
# A video counts as examined if no more than this is corrupt. Sampling leaves gaps of the same duration.
_MAX_CORRUPT_SECONDS, _MAX_CORRUPT_FRACTION = 2, 0.1


class VideoSource(FrameSource):
    """The default video stream of an open file, decoded on ``thread_count`` threads.

    ``check_cancelled`` is called for every packet, and may raise to stop decoding.
    """

    def __init__(
        self, file: IO[bytes], thread_count: int, check_cancelled: Callable[[], None], pixel_limit: int = MAX_PIXELS
    ) -> None:
        self._truncation = find_truncation(file, check_cancelled)
        self._file, self._thread_count, self._check_cancelled, self._pixel_limit = (
            file,
            thread_count,
            check_cancelled,
            pixel_limit,
        )
        self._corrupt_packet_count, self._has_decoded_frame = 0, False
        self._missing_indices: set[int] = set()
        with _translate_ffmpeg_errors(), self._open_stream() as stream:
            self._display_transform = DisplayTransform(float(stream.sample_aspect_ratio or 1))
            time_base = float(stream.time_base or 1)
            start_time = (_get_container(stream).start_time or 0) / av.time_base
            frame_duration = float(1 / (stream.guessed_rate or DEFAULT_FPS))
            pixel_count = stream.codec_context.width * stream.codec_context.height
            self._packet_index = PacketIndex.from_packets(stream, self._demux_packets(stream))
        frame_pts = self._decode_timestamps() if self._packet_index is None else self._packet_index.frames
        if not len(frame_pts):
            raise self._create_error('no frame can be decoded: the video is corrupt')
        timestamps = _make_increasing(np.array(frame_pts, float) * time_base - start_time, frame_duration)
        super().__init__(timestamps, timestamps[-1] + frame_duration, pixel_count)
        if self._packet_index is not None:
            self.keyframes = np.flatnonzero(np.isin(self._packet_index.frames, self._packet_index.keyframes))
        self._record_corruption()

    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        missing = set(indices)
        with _translate_ffmpeg_errors():
            for index, frame in self._decode_with_seeking(self._packet_index, indices) if self._packet_index else ():
                missing.remove(index)
                yield Frame(index, self._display_transform(frame))
            for index, frame in self._decode_sequentially(missing) if missing else ():
                missing.remove(index)
                yield Frame(index, self._display_transform(frame))
        self._has_decoded_frame |= len(missing) < len(indices)
        if missing and not self._has_decoded_frame:
            raise self._create_error('no frame can be decoded: the video is corrupt')
        if missing:
            self._missing_indices |= missing
            self.add_note(
                f'Corrupt frames were skipped: {len(missing)}, the first at {self.timestamps[min(missing)]:.1f} s'
            )
        self._record_corruption()

    def _decode_with_seeking(
        self, packet_index: PacketIndex, indices: Sequence[int]
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield (index, frame), decoding from the keyframe before each requested frame.

        It stops at the first inconsistency, and `_decode_sequentially` provides the remaining frames. Every decoder
        gets the stream's first keyframe, which identifies the encoder and so enables workarounds for its bugs: without
        it, 4:4:4 video from an x264 before 2017 is decoded incorrectly.
        """
        index_by_pts = dict(zip(packet_index.frames[list(indices)].tolist(), indices, strict=True))
        pts_by_keyframe, first_keyframe = packet_index.group_by_keyframe(index_by_pts), int(packet_index.keyframes[0])
        is_sparse = (
            self._thread_count > 1
            and len(pts_by_keyframe) > 1
            and max(map(len, pts_by_keyframe.values())) <= _MAX_PARALLEL_GOP_FRAMES
        )
        decoded_gops = (
            self._decode_gops_in_parallel(first_keyframe, pts_by_keyframe)
            if is_sparse
            else self._decode_gops_serially(first_keyframe, pts_by_keyframe)
        )
        with closing(decoded_gops), suppress(av.FFmpegError):
            for gop, frames in decoded_gops:
                # With periodic intra refresh, a packet that is marked as a keyframe is not a complete I-frame.
                has_intra_frame = gop.keyframe == first_keyframe
                for frame in frames:
                    has_intra_frame |= frame.pts == gop.keyframe and frame.pict_type == PictureType.I
                    if frame.pts in gop.requested_pts:
                        if not has_intra_frame or frame.is_corrupt or frame.pts != next(iter(index_by_pts), None):
                            return
                        yield index_by_pts.pop(frame.pts), frame

    def _decode_gops_serially(self, first_keyframe: int, pts_by_keyframe: dict[int, set[int]]) -> Generator[DecodedGop]:
        with self._open_stream(self._thread_count) as stream:
            for gop in self._read_gops(stream, {first_keyframe: set()} | pts_by_keyframe):
                yield gop, decode_gop(stream.codec_context, gop)

    def _decode_gops_in_parallel(
        self, first_keyframe: int, pts_by_keyframe: dict[int, set[int]]
    ) -> Generator[DecodedGop]:
        """Yield the decoded GOPs. One decoder per GOP is faster than one decoder with several threads."""
        decoder_count, decoders = min(self._thread_count, _MAX_DECODERS, len(pts_by_keyframe)), []
        with ExitStack() as stack:
            for _ in range(decoder_count):
                stream = stack.enter_context(self._open_stream(self._thread_count // decoder_count))
                for gop in self._read_gops(stream, {first_keyframe: set()}):
                    list(decode_gop(stream.codec_context, gop))
                decoders.append(stream.codec_context)
            yield from decode_gops_in_parallel(
                decoders,
                self._read_gops(stack.enter_context(self._open_stream()), pts_by_keyframe),
                self._check_cancelled,
            )

    def _read_gops(self, stream: av.VideoStream, requested_pts: dict[int, set[int]]) -> Iterator[Gop]:
        return read_gops(stream, lambda: self._demux_packets(stream), requested_pts)

    def _decode_sequentially(self, requested_indices: set[int]) -> Iterator[tuple[int, av.VideoFrame]]:
        last_index = max(requested_indices)
        index_by_pts = (
            {}
            if self._packet_index is None
            else {int(self._packet_index.frames[index]): index for index in requested_indices}
        )
        with closing(self._decode_all_frames()) as frames:
            for decoded_count, frame in enumerate(frames):
                index = decoded_count if self._packet_index is None else index_by_pts.get(frame.pts, -1)  # type: ignore[arg-type]
                if index in requested_indices:
                    yield index, frame
                if index == last_index:
                    return

    def _decode_timestamps(self) -> list[int | None]:
        with _translate_ffmpeg_errors():
            return [frame.best_effort_timestamp for frame in self._decode_all_frames()]

    def _decode_all_frames(self) -> Generator[av.VideoFrame]:
        """Yield every frame. Decoding packet by packet on one thread limits a corrupt packet to its own frame."""
        corrupt_count = 0
        with self._open_stream() as stream:
            for packet in chain(self._demux_packets(stream), [None]):
                try:
                    frames = stream.codec_context.decode(packet)
                except av.FFmpegError:
                    frames, corrupt_count = [], corrupt_count + 1
                corrupt_count += sum(frame.is_corrupt for frame in frames)
                self._corrupt_packet_count = max(self._corrupt_packet_count, corrupt_count)
                yield from frames

    def _record_corruption(self) -> None:
        if self._corrupt_packet_count and not any(note.startswith('The video is corrupt') for note in self.notes):
            self.add_note(
                f'The video is corrupt in {self._corrupt_packet_count} of its packets, which can distort later frames'
            )
        if self._truncation:
            self.mark_unexamined(f'Only the first {self.duration:.1f} s were examined: the file is {self._truncation}')
        corrupt_count = max(self._corrupt_packet_count, len(self._missing_indices))
        tolerated_count = len(self) * min(_MAX_CORRUPT_SECONDS / self.duration, _MAX_CORRUPT_FRACTION)
        if corrupt_count > tolerated_count and not self.unexamined:
            self.mark_unexamined(f'Part of the video was not examined: at least {corrupt_count} frames are corrupt')

    def _create_error(self, corruption_message: str) -> UnreadableError:
        """Return the error for a file without frames. Only one in a supported container is called corrupt."""
        if self._truncation or identify_container(self._file):
            return UnreadableError(self._truncation or corruption_message)
        return UnreadableError('not an image or a video in a supported format', ReasonCode.UNSUPPORTED_FORMAT)

    def _demux_packets(self, stream: av.VideoStream) -> Iterator[av.Packet]:
        try:
            for packet in _get_container(stream).demux(stream):
                self._check_cancelled()
                if packet.size:  # an empty packet would flush the decoder
                    yield packet
        except av.InvalidDataError:
            self._truncation = self._truncation or 'truncated or corrupt after that'

    @contextmanager
    def _open_stream(self, thread_count: int = 1) -> Iterator[av.VideoStream]:
        self._file.seek(0)
        try:
            container = av.open(self._file, 'r', options=_DEMUXER_OPTIONS, buffer_size=1 << 18)
        except av.FFmpegError:
            raise self._create_error('the video is truncated or corrupt: its header cannot be read') from None
        with container:
            if self._truncation and not container.streams.video:
                raise UnreadableError(self._truncation)
            stream = _select_default_stream(container)
            decoder = stream.codec_context
            check_pixel_limit(decoder.width, decoder.height, self._pixel_limit)
            decoder.thread_type, decoder.thread_count = 'AUTO', thread_count
            # This covers a later change of resolution. FFmpeg counts a frame's padding too.
            decoder.options = {'max_pixels': str(self._pixel_limit + (1 << 18))}
            yield stream


@contextmanager
def _translate_ffmpeg_errors() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, av.PatchWelcomeError | av.DecoderNotFoundError) or error.errno == errno.ENOTSUP:
            message = f'this variant of the format is not supported ({get_first_line(error)})'
            raise UnreadableError(message, ReasonCode.UNSUPPORTED_FORMAT) from None
        raise UnreadableError(f'truncated or corrupt ({get_first_line(error)})') from None


def _get_container(stream: av.VideoStream) -> av.container.InputContainer:
    return cast(av.container.InputContainer, stream.container)


def _select_default_stream(container: av.container.InputContainer) -> av.VideoStream:
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not streams:
        raise UnreadableError('it has no video', ReasonCode.UNSUPPORTED_FORMAT)
    best = container.streams.best('video')
    stream = best if best in streams else streams[0]
    if stream.codec_context is None:
        raise UnreadableError('its codec is not supported', ReasonCode.UNSUPPORTED_FORMAT)
    return stream


def _make_increasing(timestamps: np.ndarray, frame_duration: float) -> np.ndarray:
    """Return strictly increasing timestamps, in seconds.

    A frame whose timestamp is missing or jumps back, as in concatenated files, follows the previous one by
    ``frame_duration``.
    """
    gaps = np.diff(timestamps)
    return max(np.nan_to_num(timestamps[0]), 0) + np.concatenate(
        [[0], np.where(gaps > 0, gaps, frame_duration).cumsum()]
    )
