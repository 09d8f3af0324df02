"""Files as cameras, editors and browsers write them."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from helpers import (
    load_portraits,
    make_panning_frames,
    make_portrait_frame,
    needs_ffmpeg,
    needs_retinaface,
    run_ffmpeg,
    sample_frames,
)
from PIL import Image, PngImagePlugin

from mmram.errors import UnreadableError
from mmram.face_detection.face_detector import FaceDetector
from mmram.media.images import write_png
from mmram.media.sources import Still

VP8 = '-c:v libvpx -deadline realtime -b:v 1M'
SECOND_IS_DEFAULT = '-disposition:v:0 0 -disposition:v:1 default'
SILENCE = '-f lavfi -i anullsrc=r=8000:cl=mono'


@pytest.fixture
def portrait():
    return Image.fromarray(load_portraits()['collins'].image)


@pytest.fixture
def transcode_video(tmp_path, monkeypatch):
    """Return a function that runs ffmpeg and decodes its output.

    Its inputs are face.png and clean.mp4, which has 40 frames of 256 x 200.
    """

    def transcode(arguments, name):
        run_ffmpeg(*arguments.split(), name)
        return sample_frames(tmp_path / name, 99)

    monkeypatch.chdir(tmp_path)
    write_png(tmp_path / 'face.png', make_portrait_frame(width=512))
    transcode(
        '-loop 1 -i face.png -vf crop=256:200:100+n:0 -frames:v 40 -pix_fmt yuv420p -crf 15 -g 10 -bf 0', 'clean.mp4'
    )
    return transcode


def read_pixels(path):
    [frame], _ = sample_frames(path, 8)
    return frame.image.astype(int)


def detect_faces(path):
    return FaceDetector('retinaface')(sample_frames(path, 1)[0][0])


@needs_retinaface
def test_a_small_face_and_a_sideways_one_are_found(tmp_path, portrait):
    frame = Image.new('RGB', (1920, 1080), 'grey')
    frame.paste(portrait.resize((413, 413)), (30, 30))
    frame.save(tmp_path / 'small.png')
    portrait.crop((0, 0, 480, 360)).transpose(Image.Transpose.ROTATE_270).save(tmp_path / 'sideways.png')
    for name, nose in (('small.png', (211, 132)), ('sideways.png', (232, 225))):
        [detected] = detect_faces(tmp_path / name)
        assert (detected.box[:2] < nose).all() and (nose < detected.box[2:]).all()


def test_a_long_history_of_edits(tmp_path, portrait):
    info = PngImagePlugin.PngInfo()
    info.add_itxt('XML:com.adobe.xmp', '<li>edit</li>' * 100_000, zip=True)
    portrait.save(tmp_path / 'a.png', pnginfo=info)
    assert np.array_equal(read_pixels(tmp_path / 'a.png'), portrait)


def test_a_mistyped_exif_tag_beside_the_orientation(tmp_path, portrait):
    tags = struct.pack('<HHI4s', 0x112, 3, 1, b'\6') + struct.pack('<HHI4s', 0x11A, 2, 3, b'72')
    exif = b'Exif\0\0II*\0\x08\0\0\0\2\0' + tags + bytes(4)
    portrait.transpose(Image.Transpose.ROTATE_90).save(tmp_path / 'a.jpg', exif=exif, quality=95)
    assert np.abs(read_pixels(tmp_path / 'a.jpg') - portrait).mean() < 3


@needs_retinaface
def test_a_face_under_transparent_pixels_is_not_detected(tmp_path, portrait):
    alpha = Image.new('L', portrait.size, 255)
    alpha.paste(0, (0, 0, 512, 280))
    Image.merge('RGBA', [*portrait.split(), alpha]).save(tmp_path / 'a.png')
    assert not detect_faces(tmp_path / 'a.png')
    assert np.array_equal(read_pixels(tmp_path / 'a.png')[280:], np.array(portrait)[280:])


@pytest.mark.parametrize('name', ['a.webp', 'a.png'])
def test_an_animation_is_a_video(tmp_path, name):
    first, *others = map(Image.fromarray, images := make_panning_frames(make_portrait_frame(), 10))
    first.save(tmp_path / name, save_all=True, append_images=others, duration=200, lossless=True)
    frames, frame_source = sample_frames(tmp_path / name, 4)
    assert (len(frame_source), frame_source.timestamps[-1]) == (10, pytest.approx(1.8))
    assert all(np.array_equal(frame.image, images[frame.number]) for frame in frames)


def test_a_heic_photo(tmp_path, portrait):
    pillow_heif.from_pillow(portrait).save(tmp_path / 'a.heic', quality=90)
    assert np.abs(read_pixels(tmp_path / 'a.heic') - portrait).mean() < 3


@pytest.mark.parametrize('image_format', ['HEIF', 'AVIF'])
@pytest.mark.parametrize('transfer', [13, 16], ids=['Display P3', 'Display P3 in PQ'])
def test_nclx_tags_are_applied(tmp_path, image_format, transfer):
    to_p3 = np.array([(0.8225, 0.1775, 0), (0.0332, 0.9668, 0), (0.0171, 0.0724, 0.9105)])
    color = np.array([220, 70, 60])
    light = to_p3 @ (color / 255) ** 2.4
    power = (light * 203 / 10_000) ** 0.1593
    signal = light ** (1 / 2.4) if transfer == 13 else ((0.8359 + 18.8516 * power) / (1 + 18.6875 * power)) ** 78.84
    pillow_heif.register_heif_opener()
    path = tmp_path / 'photo'
    Image.new('RGB', (64, 64), tuple(round(255 * value) for value in signal)).save(path, image_format, quality=100)
    before, marker, after = path.read_bytes().partition(b'colrnclx')
    path.write_bytes(before + marker + struct.pack('>HH', 12, transfer) + after[4:])
    assert np.allclose(read_pixels(path)[9, 9], color, atol=6)


def build_icc_profile(primaries, gamma):
    """Return a minimal RGB profile: the XYZ of each primary, and one gamma curve."""
    tags = {
        f'{name}XYZ': b'XYZ ' + bytes(4) + (np.array(xyz) * 65536).astype('>i4').tobytes()
        for name, xyz in zip('rgb', primaries, strict=True)
    }
    tags |= {f'{name}TRC': b'curv' + struct.pack('>4xIH2x', 1, round(gamma * 256)) for name in 'rgb'}
    starts = 132 + 12 * len(tags) + np.cumsum([0, *map(len, tags.values())])
    header = struct.pack('>I4xI', starts[-1], 0x02100000) + b'mntrRGB XYZ ' + bytes(12) + b'acsp'
    table = b''.join(
        name.encode() + struct.pack('>II', start, len(tag))
        for (name, tag), start in zip(tags.items(), starts, strict=False)
    )
    return header.ljust(128, b'\0') + struct.pack('>I', len(tags)) + table + b''.join(tags.values())


@pytest.mark.parametrize(
    ('primaries', 'gamma'),
    [
        ([(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)], 2.2),
        ([(0.7977, 0.2880, 0), (0.1352, 0.7119, 0), (0.0313, 0.0001, 0.8249)], 1.8),
    ],
    ids=['Display P3', 'ProPhoto'],
)
def test_a_wide_gamut_becomes_srgb(tmp_path, primaries, gamma):
    srgb = np.array([(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)])
    light = np.where(
        make_portrait_frame() > 10,
        ((make_portrait_frame() / 255 + 0.055) / 1.055) ** 2.4,
        make_portrait_frame() / 255 / 12.92,
    )
    wide = (255 * (light @ srgb @ np.linalg.inv(primaries)).clip(0, 1) ** (1 / gamma)).round().astype(np.uint8)
    Image.fromarray(wide).save(tmp_path / 'a.png', icc_profile=build_icc_profile(primaries, gamma))
    assert (
        np.abs(read_pixels(tmp_path / 'a.png') - make_portrait_frame()).mean()
        < 1
        < np.abs(wide - make_portrait_frame().astype(int)).mean()
    )


def test_one_empty_file_among_frames_is_named_and_the_others_are_used(tmp_path):
    for number in (0, 2):
        write_png(tmp_path / f'{number}.png', make_portrait_frame())
    (tmp_path / '1.png').touch()
    frames, frame_source = sample_frames(tuple(Still(number, tmp_path / f'{number}.png') for number in range(3)), 8)
    assert [frame.number for frame in frames] == [0, 2] and frame_source.notes == [
        '1.png is skipped: the file is empty'
    ]


@needs_ffmpeg
class TestVideos:
    def test_one_corrupt_packet_drops_one_frame_and_is_reported(self, transcode_video, tmp_path):
        with av.open('clean.mp4') as container:
            offset, size = [(packet.pos, packet.size) for packet in container.demux(video=0)][5]
        content = bytearray((tmp_path / 'clean.mp4').read_bytes())
        content[offset : offset + size] = bytes(size)
        (tmp_path / 'bad.mp4').write_bytes(content)
        for count in (2, 99):
            frames, frame_source = sample_frames(tmp_path / 'bad.mp4', count)
            assert (len(frames), len(frame_source)) == (min(count, 39), 39) and 'corrupt in 1' in frame_source.notes[0]

    @pytest.mark.parametrize(
        ('arguments', 'name', 'last_timestamp'),
        [
            ('-i clean.mp4 -c:v libtheora -q:v 7', 'theora.ogv', 1.6),
            ('-i clean.mp4 -c:v libx264', 'camcorder.m2ts', 1.6),
            ('-i clean.mp4 -q:v 2', 'disc.vob', 1.6),
            (
                f'-i clean.mp4 {SILENCE} -vf setpts=PTS+gte(N\\,10)*120/TB -fps_mode vfr -t 122 {VP8}',
                'paused.webm',
                121.6,
            ),
            (f'-itsoffset 120 -i clean.mp4 {SILENCE} -t 122 -c:v copy -c:a pcm_s16le', 'late.mkv', 121.6),
            (
                f'-i face.png -i clean.mp4 -map 0 -map 1 -c:v:0 mjpeg -c:v:1 copy {SECOND_IS_DEFAULT}',
                'still-first.mkv',
                1.6,
            ),
            ('-i clean.mp4 -vf scale=192:200,setsar=4/3 -crf 10', 'anamorphic.mp4', 1.6),
        ],
    )
    def test_frames_and_timestamps_match_the_reference(
        self, transcode_video, tmp_path, arguments, name, last_timestamp
    ):
        (frames, frame_source), (clean, _) = transcode_video(arguments, name), sample_frames(tmp_path / 'clean.mp4', 99)
        assert (len(frames), frame_source.timestamps[-1], frame_source.notes) == (
            40,
            pytest.approx(last_timestamp, abs=0.1),
            [],
        )
        assert max(np.abs(a.image - b.image.astype(int)).mean() for a, b in zip(frames, clean, strict=True)) < 6

    def test_cover_art_is_not_a_video(self, transcode_video):
        with pytest.raises(UnreadableError, match='has no video'):
            transcode_video(
                f'-t 1 {SILENCE} -i face.png -map 0 -map 1 -c:v mjpeg -disposition:v attached_pic', 'sound.mp4'
            )

    def test_each_frame_has_its_own_size(self, transcode_video, tmp_path):
        transcode_video(f'-i clean.mp4 -frames:v 20 -vf scale=128:100 {VP8}', 'low.webm')
        transcode_video(f'-i clean.mp4 -frames:v 20 {VP8}', 'full.webm')
        (tmp_path / 'list').write_text('file low.webm\nfile full.webm\n')
        frames, _ = transcode_video('-f concat -i list -c copy', 'changing.webm')
        assert [frame.image.shape[1] for frame in frames] == [128] * 20 + [256] * 20
