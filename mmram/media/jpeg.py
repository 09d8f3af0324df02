"""Reads a JPEG that lacks its end-of-image marker, as some Samsung cameras write it."""

import io
import os
import re

from PIL import JpegImagePlugin

from mmram.errors import UnreadableError

_MARKER = re.compile(rb'\xff[^\x00\xff\xd0-\xd7]')  # not a stuffed byte, a fill byte or a restart marker
_END_OF_IMAGE, _START_OF_SCAN = b'\xff\xd9', b'\xff\xda'
_MARKERS_BETWEEN_SCANS = (_START_OF_SCAN, b'\xff\xc4', b'\xff\xdb', b'\xff\xdd')  # or a table for the next scan
_MAX_SEGMENTS = 4096
# Arbitrary entropy-coded data. The restart markers expose a file that ends exactly between two restart intervals.
_PADDING = b'\xa5' * 64 + b''.join(bytes([0xFF, 0xD0 + index]) + b'\xa5' * 64 for index in range(8))


def restore_end_marker(image: JpegImagePlugin.JpegImageFile) -> JpegImagePlugin.JpegImageFile:
    """Return ``image``, or a decoded copy if its data lacks only the end marker. Raise if pixel data is missing too.

    libjpeg substitutes grey for missing data without an error. So the data counts as complete only if appended padding
    changes no pixel.
    """
    if not image.tile or image.fp is None:
        return image
    offset, size = image.tile[0].offset, image.fp.seek(0, os.SEEK_END)
    image.fp.seek(max(size - 2, 0))
    if image.fp.read(2) == _END_OF_IMAGE:
        return image
    image.fp.seek(offset)
    content = image.fp.read(min(size, 8 * image.width * image.height + (16 << 20)))  # a trailer can be any size
    if (end := _find_end_of_scans(content, image)) is None:
        return image
    content = content[:end].rstrip(b'\xff')  # a fill byte would form a marker with the padding
    restored, padded = (
        JpegImagePlugin.JpegImageFile(io.BytesIO(content + padding + _END_OF_IMAGE)) for padding in (b'', _PADDING)
    )
    if restored.tobytes() != padded.tobytes():
        raise UnreadableError(f'truncated: the JPEG data ends at byte {offset + end:,}, before the image is complete')
    return restored


def _find_end_of_scans(content: bytes, image: JpegImagePlugin.JpegImageFile) -> int | None:
    """Return the offset after the last scan, or None if an end marker follows it or it is not a final scan."""
    offset, scan_header, has_several_scans = 2, b'', bool(image.info.get('progressive'))
    for _ in range(_MAX_SEGMENTS):
        marker = _MARKER.search(content, offset)
        if marker and marker[0] == _END_OF_IMAGE:
            return None
        if not marker or (scan_header and not (has_several_scans and marker[0] in _MARKERS_BETWEEN_SCANS)):
            # A scan's header ends with its last coefficient's index, and the number of low bits that it omits.
            is_final = not has_several_scans or (scan_header[-2:-1] == b'\x3f' and not scan_header[-1] & 0x0F)
            return (marker.start() if marker else len(content)) if is_final else None
        offset = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        if marker[0] == _START_OF_SCAN:
            scan_header = content[marker.end() : offset]
            has_several_scans |= int.from_bytes(scan_header[2:3]) < image.layers
    return None
