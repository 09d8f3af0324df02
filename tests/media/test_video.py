import re
import subprocess

import av
import numpy as np
import pytest
from helpers import make_panning_frames, make_portrait_frame, needs_ffmpeg, run_ffmpeg, sample_frames, write_video

from mmram.errors import UnreadableError
from mmram.media.display import DisplayTransform
from mmram.media.loading import create_frame_source, open_binary
from mmram.media.video import VideoSource
from mmram.media.yuv444 import convert_yuv444_to_rgb

FORMATS = ['mp4', 'mov', 'mkv', 'webm', 'avi', 'gif']


@pytest.fixture
def counter_video(tmp_path):
    """Frame n has the level 8n."""
    return write_video(tmp_path / 'counter.mkv', [np.full((48, 64, 3), 8 * n, np.uint8) for n in range(25)])


def sample_frame_numbers(path, count=5):
    frames, frame_source = sample_frames(path, count)
    assert [round(frame.image.mean() / 8) for frame in frames] == [frame.number for frame in frames]
    return [frame.number for frame in frames], len(frame_source)


def test_frames_are_evenly_spaced(counter_video):
    assert sample_frame_numbers(counter_video) == ([0, 6, 12, 18, 24], 25)
    assert sample_frame_numbers(counter_video, 32) == (list(range(25)), 25)


@needs_ffmpeg
@pytest.mark.parametrize('suffix', FORMATS)
def test_containers_under_a_wrong_name(counter_video, tmp_path, suffix):
    palette = ['-vf', 'split[a][b];[a]palettegen[p];[b][p]paletteuse'] if suffix == 'gif' else []
    run_ffmpeg('-i', counter_video, *palette, copy := tmp_path / f'copy.{suffix}')
    assert sample_frame_numbers(copy.rename(tmp_path / "%03d: it's 日本語.JPG")) == ([0, 6, 12, 18, 24], 25)


@needs_ffmpeg
def test_a_missing_frame_count(counter_video, tmp_path):
    (tmp_path / 'live.webm').write_bytes(
        run_ffmpeg('-i', counter_video, '-f', 'webm', '-', stdout=subprocess.PIPE).stdout
    )
    assert sample_frame_numbers(tmp_path / 'live.webm') == ([0, 6, 12, 18, 24], 25)


@needs_ffmpeg
def test_a_variable_frame_rate(counter_video, tmp_path):
    run_ffmpeg('-i', counter_video, '-vf', 'setpts=N*N/10/TB', '-fps_mode', 'vfr', '-c:v', 'ffv1', tmp_path / 'vfr.mkv')
    assert sample_frame_numbers(tmp_path / 'vfr.mkv') == ([0, 6, 12, 18, 24], 25)


@needs_ffmpeg
@pytest.mark.parametrize(
    ('transform', 'matrix_values'),
    [(np.rot90, [0, 1, 0, -1, 0]), (np.fliplr, [-1, 0, 0, 0, 1]), (np.flipud, [1, 0, 0, 0, -1])],
    ids=['rotated', 'horizontal flip', 'vertical flip'],
)
def test_the_display_matrix_rotates_and_flips_every_frame(tmp_path, transform, matrix_values):
    write_video(tmp_path / 'sideways.mkv', [transform(make_portrait_frame())] * 2)
    run_ffmpeg('-i', tmp_path / 'sideways.mkv', '-c:v', 'png', tmp_path / 'sideways.mov')
    # A track's matrix follows its volume in the tkhd box.
    content = bytearray((tmp_path / 'sideways.mov').read_bytes())
    matrix = content.rindex(b'tkhd') + 44
    content[matrix : matrix + 20] = (np.array(matrix_values) << 16).astype('>i4').tobytes()
    (tmp_path / 'phone.mov').write_bytes(content)
    assert np.array_equal(
        [frame.image for frame in sample_frames(tmp_path / 'phone.mov', 2)[0]], [make_portrait_frame()] * 2
    )


@needs_ffmpeg
@pytest.mark.parametrize('suffix', FORMATS)
def test_a_truncated_video_is_reported_as_truncated(tmp_path, suffix):
    run_ffmpeg(
        '-i',
        write_video(tmp_path / 'complete.mkv', make_panning_frames(make_portrait_frame(), 12)),
        truncated := tmp_path / f'cut.{suffix}',
    )
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableError, match='truncated'):
        sample_frames(truncated, 4)


ENCODINGS = {
    'b-frames.mp4': '-g 30',
    'open-groups.mp4': '-x264-params open-gop=1:keyint=17:scenecut=0',
    'intra-refresh.mp4': '-x264-params intra-refresh=1:keyint=30',
    'variable-rate.mkv': '-g 30 -vf setpts=N*N/500/TB -fps_mode vfr',
    'hevc.mp4': '-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=40',
    'vp9.webm': '-deadline realtime -g 40',
    'broadcast.ts': '-c:v libx264 -g 30',
    'mpeg4.avi': '-g 30',
    'b-frames.avi': '-c:v libx264 -g 30',
    'interlaced.mp4': '-flags +ildct+ilme',
}


def encode_test_video(path, options, seconds=16):
    run_ffmpeg('-f', 'lavfi', '-i', f'testsrc2=s=96x64:d={seconds}', *options.split(), path)
    return path


def decode_sequentially(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format='rgb24') for frame in container.decode(video=0)]


@needs_ffmpeg
@pytest.mark.parametrize('name', [*ENCODINGS, 'cut.mp4'])
def test_seeking_matches_sequential_decoding(tmp_path, name):
    if name == 'cut.mp4':  # its first packets are decoded and not shown
        run_ffmpeg(
            '-ss', 1.3, '-i', encode_test_video(tmp_path / 'complete.mp4', '-g 50'), '-c', 'copy', tmp_path / name
        )
    expected = decode_sequentially(
        encode_test_video(tmp_path / name, ENCODINGS[name]) if name in ENCODINGS else tmp_path / name
    )
    rng = np.random.default_rng(0)
    for thread_count, count in ((1, 3), (2, 9), (3, 14), (8, 9), (2, 150)):
        with open_binary(tmp_path / name) as file:
            frame_source = create_frame_source(file, thread_count)
            requested = sorted(rng.choice(len(expected), count, replace=False).tolist())
            frames = list(frame_source.read_frames(requested))
        assert (len(frame_source), [frame.number for frame in frames], frame_source.notes) == (
            len(expected),
            requested,
            [],
        )
        assert all(np.array_equal(frame.image, expected[frame.number]) for frame in frames)


@needs_ffmpeg
@pytest.mark.parametrize('thread_count', [1, 2])
def test_encoder_workarounds_apply_after_seeking(tmp_path, thread_count):
    source = write_video(tmp_path / 'source.mkv', make_panning_frames(make_portrait_frame(), 12))
    run_ffmpeg('-i', source, '-qp', 0, '-g', 3, '-pix_fmt', 'yuv420p', path := tmp_path / 'old.mp4')
    [as_new], _ = sample_frames(path, 1)
    path.write_bytes(re.sub(rb'x264 - core \d{3}', b'x264 - core 148', path.read_bytes()))
    expected = decode_sequentially(path)
    assert not np.array_equal(expected[0], as_new.image)
    with open_binary(path) as file:
        late = list(create_frame_source(file, thread_count).read_frames([4, 7, 10]))
    assert [np.array_equal(frame.image, expected[frame.number]) for frame in late] == [True] * 3


@needs_ffmpeg
def test_sparse_sampling_demuxes_few_packets(tmp_path):
    packets = []
    with open_binary(encode_test_video(tmp_path / 'long.mp4', '-g 25 -preset ultrafast', seconds=80)) as file:
        video = VideoSource(file, 1, lambda: packets.append(1))
        packets.clear()
        assert len(list(video.sample_frames(4))) == 4
    assert len(packets) < 4 * 26


@needs_ffmpeg
@pytest.mark.parametrize(
    'filters',
    [
        'scale=out_color_matrix=bt709:out_range=pc,format=yuv444p -colorspace bt709 -color_range pc',
        'zscale=tin=bt709:pin=bt709:t=arib-std-b67:p=bt2020:m=2020_ncl:npl=203,format=yuv444p10le',
        'zscale=tin=bt709:pin=bt709:t=smpte2084:p=bt2020:m=2020_ncl:npl=203,format=yuv444p10le',
        'zscale=m=ycgco:r=limited,format=yuv444p',
        'zscale=m=ycgco:r=full,format=yuv420p10le',
        'zscale=tin=bt709:pin=bt709:t=bt709:p=bt2020:m=2020_ncl,format=yuv444p10le',
        'zscale=tin=bt709:pin=bt709:t=smpte2084:p=bt2020:m=ictcp:npl=203,format=yuv444p10le',
    ],
    ids=['full range', 'HLG', 'PQ', 'YCgCo', 'full-range YCgCo', 'BT.2020', 'ICtCp'],
)
def test_colours_are_those_that_a_player_shows(tmp_path, filters):
    source = write_video(tmp_path / 'source.mkv', [make_portrait_frame()] * 2)
    run_ffmpeg('-i', source, '-vf', *filters.split(), '-qp', 0, tmp_path / 'a.mp4')
    [frame], _ = sample_frames(tmp_path / 'a.mp4', 1)
    assert np.abs(frame.image - make_portrait_frame().astype(int)).mean() < 3


@needs_ffmpeg
@pytest.mark.parametrize(
    'tags',
    [
        '',
        '-colorspace smpte170m -color_primaries smpte170m -color_trc smpte170m -color_range tv',
        '-colorspace bt470bg -color_range tv',
        '-colorspace bt470bg -color_range pc',
        '-colorspace bt709 -color_range tv',
    ],
)
def test_yuv444_frames_match_ffmpeg(tmp_path, tags):
    source = write_video(tmp_path / 'source.mkv', [make_portrait_frame(width=250)] * 2)
    run_ffmpeg('-i', source, '-pix_fmt', 'yuv444p', *tags.split(), tmp_path / 'a.mp4')
    [frame], _ = sample_frames(tmp_path / 'a.mp4', 1)
    with av.open(tmp_path / 'a.mp4') as container:
        assert np.array_equal(frame.image, next(container.decode()).to_ndarray(format='rgb24', interpolation='BICUBIC'))


@pytest.mark.parametrize('matrix', [1, 5], ids=['BT.709', 'BT.601'])
def test_yuv444_conversion_matches_ffmpeg_for_every_legal_colour(matrix):
    planes = np.meshgrid(*(np.arange(16, top + 1, dtype=np.uint8) for top in (235, 240, 240)), indexing='ij')
    frame = av.VideoFrame.from_ndarray(np.reshape(planes, (3, -1, 2475)), 'yuv444p')
    frame.colorspace = matrix
    assert np.array_equal(convert_yuv444_to_rgb(frame), frame.to_ndarray(format='rgb24', interpolation='BICUBIC'))


def test_constant_luminance_is_decoded_as_in_bt2020():
    signal = make_portrait_frame() / 255
    light = np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))
    luminance = light @ (0.2627, 0.678, 0.0593)
    luma = np.where(luminance < 0.018, 4.5 * luminance, 1.099 * luminance**0.45 - 0.099)
    blue, red = signal[..., 2] - luma, signal[..., 0] - luma
    chroma = [blue / np.where(blue <= 0, 1.9404, 1.5816), red / np.where(red <= 0, 1.7184, 0.9936)]
    planes = np.round([16 + 219 * luma, *(128 + 224 * plane for plane in chroma)]).astype(np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, 'yuv444p')
    frame.colorspace = 10
    assert np.abs(DisplayTransform(1)(frame) - make_portrait_frame().astype(int)).max() <= 3


def test_an_unknown_colour_matrix_is_unsupported():
    frame = av.VideoFrame(16, 16, 'yuv444p')
    frame.colorspace = 11
    with pytest.raises(UnreadableError, match='colour matrix') as caught:
        DisplayTransform(1)(frame)
    assert caught.value.code == 'unsupported_format'


@needs_ffmpeg
@pytest.mark.parametrize('pixel_format', ['yuv420p', 'yuv444p'])
@pytest.mark.parametrize(
    ('size', 'matrix', 'tag'),
    [
        ('1280x534', 'bt709', 'unknown'),
        ('720x1280', 'bt709', 'unknown'),
        ('1024x576', 'bt601', 'unknown'),
        ('1280x720', 'bt601', 'smpte170m'),
    ],
)
def test_untagged_video_is_bt709_above_standard_definition(tmp_path, pixel_format, size, matrix, tag):
    filters = f'format=rgb24,scale=out_color_matrix={matrix},format={pixel_format}'
    source = f'color=0x20c040:s={size},{filters}'
    run_ffmpeg('-f', 'lavfi', '-i', source, '-frames:v', 1, '-colorspace', tag, '-qp', 0, tmp_path / 'a.mp4')
    [frame], _ = sample_frames(tmp_path / 'a.mp4', 1)
    assert np.allclose(frame.image[9, 9], (0x20, 0xC0, 0x40), atol=4)
