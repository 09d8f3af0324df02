import io
import struct
import zipfile
import zlib

import cv2
import numpy as np
import pytest
from helpers import make_portrait_frame, sample_frames
from PIL import Image

from mmram.errors import UnreadableError
from mmram.media import archives
from mmram.media.frames import get_uniform_indices
from mmram.media.sources import ArchiveMember, Still, find_media


def read_image(path):
    [frame], frame_source = sample_frames(path, 8)
    assert len(frame_source) == 1
    return frame.image


@pytest.mark.parametrize(('mode', 'image_format'), [('RGB', 'PNG'), ('RGBA', 'PNG'), ('CMYK', 'TIFF'), ('RGB', 'BMP')])
def test_the_format_is_detected_from_the_content(tmp_path, mode, image_format):
    Image.fromarray(make_portrait_frame()).convert(mode).save(path := tmp_path / 'ünï cödé #1?.JPG', image_format)
    assert np.array_equal(read_image(path), make_portrait_frame())


def test_grey_and_16_bits(tmp_path):
    grey = make_portrait_frame()[..., 0]
    cv2.imwrite(str(tmp_path / 'grey.png'), grey)
    cv2.imwrite(str(tmp_path / 'deep-grey.png'), grey.astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / 'deep.png'), make_portrait_frame()[..., ::-1].astype(np.uint16) * 257)
    assert np.array_equal(read_image(tmp_path / 'grey.png'), np.dstack([grey] * 3))
    assert np.array_equal(read_image(tmp_path / 'deep-grey.png'), np.dstack([grey] * 3))
    assert np.array_equal(read_image(tmp_path / 'deep.png'), make_portrait_frame())


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(make_portrait_frame())).save(tmp_path / 'a.png', exif=exif)
    assert np.array_equal(read_image(tmp_path / 'a.png'), make_portrait_frame())


def test_a_truncated_photo_is_reported(tmp_path):
    Image.fromarray(make_portrait_frame()).save(content := io.BytesIO(), 'JPEG')
    (tmp_path / 'a.jpg').write_bytes(content.getvalue()[:3000])
    with pytest.raises(UnreadableError, match='truncated'):
        read_image(tmp_path / 'a.jpg')


def test_too_many_pixels_are_rejected_from_the_header(tmp_path):
    def encode_chunk(content):
        return struct.pack('>I', len(content) - 4) + content + struct.pack('>I', zlib.crc32(content))

    header = encode_chunk(b'IHDR' + struct.pack('>IIBBBBB', 40_000, 40_000, 8, 2, 0, 0, 0))
    (tmp_path / 'a.png').write_bytes(b'\x89PNG\r\n\x1a\n' + header + encode_chunk(b'IDAT'))
    with pytest.raises(UnreadableError, match='too large'):
        read_image(tmp_path / 'a.png')


def test_an_archive_member_over_the_limit_is_rejected(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / 'a.zip', 'w') as archive:
        archive.writestr('a.png', cv2.imencode('.png', make_portrait_frame()[..., ::-1])[1].tobytes())
    clip = (Still(0, ArchiveMember(tmp_path / 'a.zip', 'a.png')),)
    assert np.array_equal(read_image(clip), make_portrait_frame())
    monkeypatch.setattr(archives, 'MAX_MEMBER_BYTES', 1000)
    with pytest.raises(UnreadableError, match='too large'):
        read_image(clip)


def test_hidden_files_are_not_media(tmp_path):
    for name in ('.DS_Store', '._x.mp4', 'x.MP4', 'notes.txt'):
        (tmp_path / name).touch()
    assert [path.name for path in find_media(tmp_path)] == ['x.MP4']


def test_uniform_indices_span_the_clip_without_duplicates():
    assert get_uniform_indices(91, 10) == list(range(0, 91, 10))
    assert get_uniform_indices(3, 32) == [0, 1, 2]
