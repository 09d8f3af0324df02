"""Every page is read, and a part of a file that cannot be read is recorded as unexamined."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pillow_heif
import pytest
from helpers import make_portrait_frame, needs_ffmpeg, run_ffmpeg
from PIL import Image, TiffImagePlugin

from mmram.errors import ReasonCode, UnreadableError
from mmram.media import pages
from mmram.media.images import PixelLimits, decode_image
from mmram.media.loading import create_frame_source, wrap_pillow_image

COLORS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
SIZES = [(64, 48), (96, 80), (32, 64)]


def encode_images(image_format, images=None, **options):
    pillow_heif.register_heif_opener()
    first, *others = images or [Image.new('RGB', size, color) for size, color in zip(SIZES, COLORS, strict=True)]
    if others:
        options |= {'save_all': True, 'append_images': others}
    first.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def open_content(content, **options):
    return create_frame_source(io.BytesIO(content), **options)


def read_pages(source):
    return [frame.image for page in source.get_pages() for frame in page.read_frames([0])]


@pytest.mark.parametrize(
    ('image_format', 'options'),
    [('TIFF', {}), ('TIFF', {'compression': 'tiff_lzw'}), ('HEIF', {'primary_index': 1}), ('MPO', {})],
)
def test_every_page_is_an_independent_image(image_format, options):
    source = open_content(encode_images(image_format, **options))
    images = read_pages(source)
    assert [image.shape[1::-1] for image in images] == SIZES
    assert np.allclose([image.mean((0, 1)) for image in images], COLORS, atol=4)
    assert ([len(page) for page in source.get_pages()], source.pixel_count, source.unexamined) == (
        [1] * 3,
        96 * 80,
        None,
    )


def test_thumbnails_and_gain_maps_are_not_pages():
    photo = Image.fromarray(make_portrait_frame())
    with TiffImagePlugin.AppendingTiffWriter(tiff := io.BytesIO()) as writer:
        for image, subfile_type in ((photo.reduce(4), 1), (photo, 0)):
            image.save(writer, 'TIFF', tiffinfo={254: subfile_type})
            writer.newFrame()
    (gain_map := photo.copy()).encoderinfo = {'xmp': b'<a xmlns:b="hdr-gain-map/1.0/"/>'}
    with_depth_map = encode_images('MPO', [photo, photo.convert('L').reduce(2)])
    for content in (
        tiff.getvalue(),
        encode_images('HEIF', [photo], thumbnails=[64]),
        encode_images('MPO', [photo, gain_map]),
        with_depth_map,
        with_depth_map[: with_depth_map.rindex(b'\xff\xd8\xff')],
    ):
        source = open_content(content)
        assert ([image.shape for image in read_pages(source)], source.unexamined) == (
            [make_portrait_frame().shape],
            None,
        )


@pytest.mark.parametrize('removed_bytes', [100, 32 * 64 * 3 + 120])
def test_a_truncated_page_is_unexamined(removed_bytes):
    source = open_content(encode_images('TIFF')[:-removed_bytes])
    assert len(read_pages(source)) == 2
    assert source.unexamined.startswith('Page 3 of 3 was not examined') and source.notes == [source.unexamined]


def test_limits_apply_to_every_page_and_to_their_count(monkeypatch):
    source = open_content(encode_images('TIFF'), limits=PixelLimits(photo=64 * 48))
    assert len(read_pages(source)) == 2 and 'Page 2 of 3 was not examined: too large' in source.unexamined
    monkeypatch.setattr(pages, 'MAX_PAGES', 2)
    with pytest.raises(UnreadableError, match='too many pages') as caught:
        open_content(encode_images('TIFF'))
    assert caught.value.code == ReasonCode.LIMIT_EXCEEDED


@pytest.mark.parametrize('image_format', ['PNG', 'WEBP', 'AVIF', 'GIF'])
def test_the_frame_limit_applies_to_animations(image_format):
    images, limits = [Image.new('RGB', (64, 48), color) for color in COLORS], PixelLimits(frame=64 * 48 - 1)
    with pytest.raises(UnreadableError, match='too large') as caught:
        open_content(encode_images(image_format, images), limits=limits)
    assert caught.value.code == ReasonCode.LIMIT_EXCEEDED
    if image_format != 'GIF':
        assert len(open_content(encode_images(image_format, images[:1]), limits=limits)) == 1


@pytest.mark.parametrize(('image_format', 'frame_count'), [('JPEG', 1), ('PNG', 1), ('PNG', 3), ('TIFF', 3)])
def test_threads_can_share_an_unloaded_pillow_image(image_format, frame_count):
    arrays = np.random.default_rng(0).integers(256, size=(frame_count, 400, 400, 3), dtype=np.uint8)
    content = encode_images(image_format, [*map(Image.fromarray, arrays)])
    expected = [frame.image for frame in open_content(content).sample_frames(3)]

    def read_frames(image):
        return [frame.image for frame in wrap_pillow_image(image, lambda: None).sample_frames(3)]

    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            for actual in pool.map(read_frames, [Image.open(io.BytesIO(content))] * 4):
                assert np.array_equal(actual, expected)


def test_a_corrupt_pillow_image_fails_every_time():
    content = bytearray(encode_images('PNG', [Image.fromarray(make_portrait_frame())]))
    content[2000:3000] = b'\xff' * 1000
    image = Image.open(io.BytesIO(content))
    for _ in range(2):
        with pytest.raises(UnreadableError, match='corrupt'):
            read_pages(wrap_pillow_image(image, lambda: None))


@pytest.mark.parametrize('options', [{}, {'progressive': True}, {'restart_marker_rows': 1}], ids=str)
def test_a_jpeg_without_an_end_marker_is_read_only_if_complete(options):
    content = encode_images('JPEG', [Image.fromarray(make_portrait_frame())], **options)
    for trailer in (b'', b'SEFH\0\0\xff\xff\xab' + bytes(99), b'SEFH\xff\xd8\xff\xe0\0\x10JFIF' + bytes(99)):
        assert np.array_equal(decode_image(content[:-2] + trailer), decode_image(content))
    last_marker = max(content.rfind(b'\xff\xd2'), content.index(b'\xff\xda'))
    for size in (last_marker, *range(len(content) // 8, len(content) - 20, 97)):
        with pytest.raises(UnreadableError, match='truncated') as caught:
            decode_image(content[:size])
        assert caught.value.code == ReasonCode.CORRUPT


def encode_video(path, options=''):
    inputs = '-f lavfi -i testsrc2=s=96x64:d=4 -f lavfi -i sine=r=48000:d=4'
    run_ffmpeg(*inputs.split(), *options.split(), path)
    return path.read_bytes()


ENCODINGS = {
    'a.mp4': '-movflags faststart',
    'fragmented.mp4': '-g 10 -movflags frag_keyframe+empty_moov',
    'live.mkv': '-live 1',
    'a.ogv': '-c:v libtheora',
    **dict.fromkeys(['a.mkv', 'a.avi', 'a.gif', 'a.wmv', 'a.mxf', 'a.mpg', 'a.vob', 'a.ts', 'a.m2ts'], ''),
    'a.flv': '-ar 44100',
}


@needs_ffmpeg
@pytest.mark.parametrize('name', ENCODINGS)
def test_the_rest_of_a_truncated_video_is_unexamined(tmp_path, name):
    content = encode_video(tmp_path / name, ENCODINGS[name])
    for complete in (content, content + bytes(30)):
        source = open_content(complete)
        assert (len(list(source.sample_frames(4))), source.unexamined) == (4, None)
    source = open_content(content[: len(content) * 2 // 3 // 4 * 4 + 13])  # no multiple of a packet's size
    assert len(list(source.sample_frames(4))) >= 3 and len(source) < 100
    assert 'truncated' in source.unexamined and source.unexamined in source.notes


@needs_ffmpeg
@pytest.mark.parametrize('container', ['avi', 'asf', 'flv', 'mxf', 'matroska'])
def test_a_video_written_to_a_pipe_is_complete(container):
    arguments = f'-f lavfi -i testsrc2=s=96x64:d=1 -f {container} -'
    assert open_content(run_ffmpeg(*arguments.split(), stdout=subprocess.PIPE).stdout).unexamined is None


@needs_ffmpeg
@pytest.mark.parametrize(
    ('name', 'zeroed_count', 'is_unexamined'), [('a.mp4', 1, False), ('a.mp4', 50, True), ('a.mkv', 50, True)]
)
def test_a_corrupt_segment_is_unexamined_and_one_invalid_packet_is_not(tmp_path, name, zeroed_count, is_unexamined):
    content = bytearray(encode_video(tmp_path / name, '-an -g 10 -bf 0'))
    with av.open(tmp_path / name) as container:
        offsets = [packet.pos for packet in container.demux(video=0)]
    start, end = offsets[25], offsets[25 + zeroed_count]
    content[start:end] = bytes(end - start)
    source = open_content(content)
    assert list(source.sample_frames(8)) and source.notes
    assert (source.unexamined is not None) == is_unexamined
