import numpy as np
import pytest

from mmram.inference.tracking.frame_sampling import FrameSampler
from mmram.media.frames import get_uniform_indices
from mmram.media.image_sources import ArraySource

DEFAULT_SAMPLER = FrameSampler(32, dense=True)


def make_video(*parts):
    """Return a video that concatenates ``parts``, each of which is (seconds, fps)."""
    durations = np.concatenate([np.full(round(seconds * fps), 1 / fps) for seconds, fps in parts])
    video = ArraySource(np.zeros((len(durations), 1, 1, 1), np.uint8), 'rgb', 1)
    video.timestamps, video.duration = durations.cumsum() - durations, durations.sum()
    return video


@pytest.mark.parametrize('parts', [[(10, 25)], [(7200, 29.97)], [(13, 60), (6, 5), (13, 60)], [(70, 1), (9, 240)]])
def test_dense_sampling_includes_the_protocol_frames_and_leaves_no_long_gap(parts):
    video = make_video(*parts)
    indices = DEFAULT_SAMPLER.get_frame_indices(video)
    assert np.diff(video.timestamps[indices]).max() <= 2 + 1e-6
    assert set(get_uniform_indices(len(video), 32)) <= set(indices) and len(indices) <= 32 + video.duration / 1.9


def test_a_long_frame_is_sampled_once():
    assert DEFAULT_SAMPLER.get_frame_indices(make_video((400, 0.1))) == list(range(40))


@pytest.mark.parametrize(
    ('fps', 'gop_size', 'max_fraction'),
    [(25, 45, 0.1), (29.97, 60, 0.15), (59.94, 120, 0.1), (30, 30, 0.05), (25, 250, 0.85)],
)
def test_a_long_video_is_sampled_near_keyframes(fps, gop_size, max_fraction):
    video = make_video((600, fps))
    video.keyframes = np.arange(0, len(video), gop_size)
    indices = np.array(DEFAULT_SAMPLER.get_frame_indices(video))
    decoded_count = np.minimum(np.diff(indices), indices[1:] % gop_size).sum()
    assert decoded_count < max_fraction * len(video) and len(indices) < 370
    assert np.diff(video.timestamps[indices]).min() > 0 and np.diff(video.timestamps[indices]).max() <= 2 + 1e-6


def test_an_explicit_frame_count_is_exact():
    assert FrameSampler(32).get_frame_indices(video := make_video((600, 25))) == get_uniform_indices(len(video), 32)
