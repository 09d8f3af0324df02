"""An unreadable file gets the reason code of its cause. A format that is not supported is never called corrupt."""

import io
import os
import zipfile

import numpy as np
import pytest
import tifffile
from helpers import make_portrait_frame, needs_ffmpeg, run_ffmpeg, sample_frames
from PIL import Image

from mmram.errors import ReasonCode, UnreadableError
from mmram.media.loading import wrap_pillow_image
from mmram.media.sources import ArchiveMember, Still


def get_error(source):
    with pytest.raises(UnreadableError) as caught:
        sample_frames(source, 1)
    return caught.value


def assert_unsupported(path, name):
    error = get_error(path)
    assert error.code == ReasonCode.UNSUPPORTED_FORMAT and name in str(error)
    assert 'corrupt' not in str(error)


@pytest.mark.parametrize(
    ('header', 'name'),
    [
        (b'%PDF-1.7', 'PDF'),
        (b'PK\3\4', 'archive'),
        (b'\xff\x0a', 'JPEG XL'),
        (b'\0\0\0\x0cJXL \r\n\x87\n', 'JPEG XL'),
        (b'II*\0\x10\0\0\0CR\2\0', 'camera raw'),
        (b'\0\0\0\x18ftypcrx ', 'camera raw'),
        (b'FUJIFILMCCD-RAW ', 'camera raw'),
        (b'IIRO\x08\0\0\0', 'camera raw'),
        (b'IIU\0\x18\0\0\0', 'camera raw'),
        (b'BMW, Audi and other cars\n', 'not an image or a video'),
        (b'Good morning\n', 'not an image or a video'),
        (b'\0\0\0\1Bud1', 'not an image or a video'),
        (b'\0\5\x16\7\0\2\0\0Mac OS X', 'not an image or a video'),
    ],
)
def test_other_formats_are_unsupported(tmp_path, header, name):
    (tmp_path / 'a.jpg').write_bytes(header * 100)
    assert_unsupported(tmp_path / 'a.jpg', name)


@needs_ffmpeg
@pytest.mark.parametrize('suffix', ['mp3', 'wav', 'm4a', 'ogg'])
def test_audio_is_unsupported(tmp_path, suffix):
    run_ffmpeg('-f', 'lavfi', '-i', 'sine=d=0.2', path := tmp_path / f'a.{suffix}')
    assert_unsupported(path, 'video')


@pytest.mark.parametrize(('tags', 'name'), [([(50706, 'B', 4, (1, 4, 0, 0), True)], 'DNG'), ([], 'camera raw')])
def test_the_thumbnail_of_a_raw_file_is_not_scored(tmp_path, tags, name):
    with tifffile.TiffWriter(path := tmp_path / 'a.tif') as writer:
        writer.write(make_portrait_frame(), subfiletype=1, subifds=1, extratags=tags)
        writer.write(np.zeros((400, 512), np.uint16), photometric='cfa')
    assert_unsupported(path, name)
    with Image.open(path) as image, pytest.raises(UnreadableError, match=name):
        wrap_pillow_image(image, lambda: None)


@pytest.mark.parametrize(('shape', 'name'), [((8, 8), '32-bit'), ((8, 8, 3), 'TIFF')])
def test_floating_point_tiff_is_unsupported(tmp_path, shape, name):
    tifffile.imwrite(tmp_path / 'a.tif', np.zeros(shape, np.float32), photometric='rgb' if shape[2:] else None)
    assert_unsupported(tmp_path / 'a.tif', name)


def test_a_12_bit_jpeg_is_unsupported(tmp_path):
    Image.fromarray(make_portrait_frame()).save(path := tmp_path / 'a.jpg')
    path.write_bytes(path.read_bytes().replace(b'\xff\xc0\0\x11\x08', b'\xff\xc1\0\x11\x0c'))
    assert_unsupported(path, '12-bit')


@pytest.mark.filterwarnings('ignore')
@pytest.mark.parametrize('image_format', ['JPEG', 'PNG', 'WEBP', 'BMP', 'TIFF', 'AVIF', 'GIF'])
@pytest.mark.parametrize('size', [0, 20, 1000])
def test_a_truncated_image_is_corrupt(tmp_path, image_format, size):
    Image.fromarray(make_portrait_frame()).save(content := io.BytesIO(), image_format)
    (tmp_path / 'a').write_bytes(content.getvalue()[:size])
    assert get_error(tmp_path / 'a').code == ReasonCode.CORRUPT


def test_file_system_errors(tmp_path):
    (tmp_path / 'broken').symlink_to('missing')
    (tmp_path / 'loop').symlink_to('loop')
    os.mkfifo(tmp_path / 'pipe')
    zipfile.ZipFile(tmp_path / 'a.zip', 'w').close()
    for name in ('missing', 'broken', 'a.zip/below', 'null\0'):
        assert get_error(tmp_path / name).code == ReasonCode.NOT_FOUND
    for file in (tmp_path / 'missing', ArchiveMember(tmp_path / 'a.zip', 'missing')):
        assert get_error((Still(0, file),)).code == ReasonCode.NOT_FOUND
    for name in ('loop', 'pipe'):
        assert get_error(tmp_path / name).code == ReasonCode.INACCESSIBLE
