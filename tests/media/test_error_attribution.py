"""A file is reported as unreadable only if the file itself causes the error."""

import errno
import io
import zipfile

import av
import numpy as np
import pillow_heif
import pytest
from helpers import make_panning_frames, make_portrait_frame, sample_frames, write_video
from PIL import Image

from mmram.errors import UnreadableError
from mmram.media.images import encode_png
from mmram.media.sources import ArchiveMember, Still


def make_noise_frames(count):
    return np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)


@pytest.mark.filterwarnings('ignore')
@pytest.mark.parametrize('file_format', ['PNG', 'JPEG', 'WEBP', 'TIFF', 'BMP', 'AVIF', 'HEIF', 'GIF', 'MKV'])
def test_a_corrupt_file_yields_frames_or_is_unreadable(tmp_path, file_format):
    pillow_heif.register_heif_opener()
    if file_format == 'MKV':
        original = write_video(tmp_path / 'a.mkv', make_noise_frames(3)).read_bytes()
    else:
        first, *rest = map(Image.fromarray, make_noise_frames(3))
        (exif := Image.Exif())[274] = 6
        save_options = {} if file_format in ('JPEG', 'BMP', 'AVIF') else {'save_all': True, 'append_images': rest}
        first.save(file := io.BytesIO(), file_format, exif=exif.tobytes(), **save_options)
        original = file.getvalue()
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(60):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.integers(rng.choice([40, 400, len(original)]), size=3)] = rng.integers(256, size=3)
        (tmp_path / 'corrupt').write_bytes(content[: rng.choice([len(original), len(original), len(original) // 2])])
        try:
            assert sample_frames(tmp_path / 'corrupt', 3)[0]
        except UnreadableError:
            rejected_count += 1
    assert rejected_count > 5


@pytest.mark.parametrize('error', [TypeError(), ValueError(), KeyError(), MemoryError(), OSError(errno.EMFILE, 'many')])
@pytest.mark.parametrize(
    'target', ['av.open', 'mmram.media.video.DisplayTransform.__call__', 'mmram.media.images._apply_color_profile']
)
def test_an_internal_error_propagates_unchanged(tmp_path, monkeypatch, error, target):
    def raise_error(*arguments, **options):
        raise error

    (tmp_path / 'a.png').write_bytes(encode_png(make_noise_frames(1)[0]))
    path = tmp_path / 'a.png' if 'images' in target else write_video(tmp_path / 'a.mkv', make_noise_frames(2))
    monkeypatch.setattr(target, raise_error)
    with pytest.raises(type(error)) as caught:
        sample_frames(path, 1)
    assert caught.value is error


def test_an_unknown_compression_method_is_unreadable(tmp_path):
    with zipfile.ZipFile(tmp_path / 'a.zip', 'w') as archive:
        archive.writestr('a.png', encode_png(make_portrait_frame()))
        archive.getinfo('a.png').compress_type = 99
    with pytest.raises(UnreadableError, match='not supported'):
        sample_frames((Still(0, ArchiveMember(tmp_path / 'a.zip', 'a.png')),), 1)


def test_non_utf8_tags_are_accepted(tmp_path):
    with av.open(path := tmp_path / 'a.mp4', 'w') as container:
        container.metadata['title'] = 'cafe au lait'
        stream = container.add_stream('mpeg4', 10)
        for image in [*make_panning_frames(make_portrait_frame(), 2), None]:
            container.mux(stream.encode(None if image is None else av.VideoFrame.from_ndarray(image, format='rgb24')))
    path.write_bytes(path.read_bytes().replace(b'cafe', 'café'.encode('latin-1')))
    assert len(sample_frames(path, 2)[0]) == 2
