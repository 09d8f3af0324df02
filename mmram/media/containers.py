"""Detects a video file that is shorter than its container's structure requires.

A decoder stops without an error where a file ends, and stated frame counts are too often wrong to detect truncation.
"""

import os
import re
from collections.abc import Callable
from typing import IO

_SIGNATURES = {
    'mp4': rb'.{4}(ftyp|moov|mdat|free|wide)',
    'matroska': rb'\x1a\x45\xdf\xa3',
    'avi': rb'RIFF.{4}AVI ',
    'gif': rb'GIF8[79]a',
    'flv': rb'FLV\x01',
    'asf': rb'\x30\x26\xb2\x75\x8e\x66\xcf\x11',
    'ogg': rb'OggS\x00',
    'mxf': rb'\x06\x0e\x2b\x34',
    'mpeg': rb'\x00\x00\x01\xba',
    'mpegts': rb'(G[\x00-\x1f\x40-\x5f].{186}){3}',
    'm2ts': rb'(.{4}G[\x00-\x1f\x40-\x5f].{186}){3}',
}
_HEADER_BYTES = 3 * 192
_ELEMENT_HEADER_BYTES = 27 + 255  # the longest is that of an Ogg page
_ASF_DATA = b'\x36\x26\xb2\x75\x8e\x66\xcf\x11'


def identify_container(file: IO[bytes]) -> str | None:
    """Return the video container whose signature begins ``file``, or None."""
    header = _read_at(file, 0, _HEADER_BYTES)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, header, re.DOTALL)), None)


def find_truncation(file: IO[bytes], check_cancelled: Callable[[], None] = lambda: None) -> str | None:
    """Return a description of how ``file`` is truncated, or None if it is complete as far as its structure shows."""
    size = file.seek(0, os.SEEK_END)

    def skip_elements(get_length: Callable[[bytes], int], offset: int = 0, end: int = size) -> int:
        """Return the offset after consecutive elements. ``get_length`` returns 0 for a header that is invalid."""
        while offset < end and (length := get_length(_read_at(file, offset, _ELEMENT_HEADER_BYTES))):
            check_cancelled()
            offset += length
        return offset

    match container := identify_container(file):
        case 'mp4':
            expected_size = skip_elements(lambda header: _get_box_length(header, size - file.tell() + len(header)))
        case 'matroska':
            segment_offset = _get_ebml_length(_read_at(file, 0, 12))
            header_length, payload_length = _parse_ebml_header(_read_at(file, segment_offset, 12))
            if payload_length is None:  # a live recording states no lengths
                expected_size = skip_elements(_get_ebml_length)
            elif (expected_size := segment_offset + header_length + payload_length) <= size:
                # An interrupted download can have its full size, with zeros instead of the remaining data.
                offset = skip_elements(_get_ebml_length, segment_offset + header_length, expected_size)
                if offset < expected_size:
                    return f'truncated or corrupt: its structure ends at byte {offset:,} of {size:,}'
        case 'avi':
            expected_size = skip_elements(_get_riff_length)
        case 'gif':
            expected_size = size + (b'\x00;' not in _read_at(file, max(size - 64, 0), 64))
        case 'flv':
            expected_size = skip_elements(_get_flv_tag_length, int.from_bytes(_read_at(file, 5, 4)) + 4)
        case 'asf':
            expected_size = int.from_bytes(_read_at(file, 16, 8), 'little')
            if (header := _read_at(file, min(expected_size, size), 24)).startswith(_ASF_DATA):
                expected_size += int.from_bytes(header[16:], 'little')
        case 'ogg':
            expected_size = skip_elements(_get_ogg_page_length)
        case 'mxf':
            expected_size = skip_elements(_get_klv_length)
        case 'mpeg':
            tail_offset = max(size - (1 << 17), 0)
            pack_offset = tail_offset + max(_read_at(file, tail_offset, 1 << 17).rfind(b'\0\0\1\xba'), 0)
            expected_size = skip_elements(_get_program_stream_length, pack_offset)
        case 'mpegts' | 'm2ts':
            packet_length = 188 if container == 'mpegts' else 192
            remainder = size % packet_length
            has_partial_packet = _read_at(file, size - remainder + packet_length - 188, 1) == b'G'
            expected_size = size + has_partial_packet * (packet_length - remainder)
        case _:
            return None
    return f'truncated: it has {size:,} bytes of at least {expected_size:,}' if expected_size > size else None


def _read_at(file: IO[bytes], offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)


def _get_box_length(header: bytes, remaining_bytes: int) -> int:
    length = int.from_bytes(header[:4])
    if length == 1:
        length = int.from_bytes(header[8:16])
    # Phones append trailers that are not boxes: only the boxes with the video have to be complete.
    is_trailer = length > remaining_bytes and header[4:8] not in (b'mdat', b'moov', b'moof')
    return 0 if length < 8 or is_trailer else length


def _parse_ebml_header(header: bytes) -> tuple[int, int | None]:
    """Return the header's length, 0 if it is invalid, and the payload's length, None if it is not stated."""
    id_width = 9 - int.from_bytes(header[:1]).bit_length()
    if id_width > 4:
        return 0, None
    if len(header) <= id_width:
        return id_width + 1, None
    width = 9 - header[id_width].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(header[id_width : id_width + width]) & unknown
    return id_width + width, None if length == unknown else length


def _get_ebml_length(header: bytes) -> int:
    """An element without a stated length is entered, so that its children are skipped one by one."""
    header_length, payload_length = _parse_ebml_header(header)
    return header_length + (payload_length or 0)


def _get_riff_length(header: bytes) -> int:
    """An AVI file over 1 GiB has several RIFF chunks. One that was written to a pipe has all bits of its length set."""
    length = int.from_bytes(header[4:8], 'little')
    return 8 + length if header.startswith(b'RIFF') and length != 0xFFFFFFFF else 0


def _get_flv_tag_length(header: bytes) -> int:
    return 15 + int.from_bytes(header[1:4]) if header[0] in (8, 9, 18) else 0


def _get_ogg_page_length(header: bytes) -> int:
    segment_count = int.from_bytes(header[26:27])
    return 27 + segment_count + sum(header[27 : 27 + segment_count]) if header.startswith(b'OggS') else 0


def _get_klv_length(header: bytes) -> int:
    if not header.startswith(b'\x06\x0e\x2b\x34'):
        return 0
    if (length := int.from_bytes(header[16:17])) < 0x80:
        return 17 + length
    width = length - 0x80
    return 17 + width + int.from_bytes(header[17 : 17 + width])


def _get_program_stream_length(header: bytes) -> int:
    if not header.startswith(b'\0\0\1') or header[3:4] < b'\xba':
        return 0
    if header[3] > 0xBA:
        return 6 + int.from_bytes(header[4:6])
    is_mpeg2_pack = header[4:5] >= b'\x40'
    return 14 + (int.from_bytes(header[13:14]) & 7) if is_mpeg2_pack else 12
