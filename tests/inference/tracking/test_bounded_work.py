"""Work is proportional to the number of frames, can be cancelled, and survives a fork."""

import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import av
import numpy as np
import pytest
from brightness_model import BrightnessScorer, create_face, create_inferencer

from mmram.detectors import CropRule, FunctionScorer
from mmram.errors import JobCancelledError, JobTimeoutError
from mmram.inference import pipeline
from mmram.inference.tracking.job import Job
from mmram.reporting.html_report import HtmlReport


class CountingJob(Job):
    """Cancels itself after ``max_check_count`` checks, so that a runaway loop fails instead of hanging."""

    def __init__(self, max_check_count):
        super().__init__()
        self.remaining_count = max_check_count

    def check_cancelled(self):
        self.remaining_count -= 1
        if self.remaining_count < 0:
            self.cancel()
        super().check_cancelled()


def write_timed_video(path, frames, times):
    with av.open(path, 'w') as container:
        stream = container.add_stream('ffv1', rate=10, width=96, height=96, pix_fmt='bgr0')
        for image, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), 'rgb24')
            frame.pts = round(10 * time)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize('options', [{}, dict(frames=3), dict(end=5e6)])
@pytest.mark.parametrize('gap', [1e7, 1e12])
def test_a_timestamp_gap_costs_no_work(tmp_path, gap, options):
    times = [index / 2 + gap * (index >= 7) for index in range(8)]
    path = write_timed_video(tmp_path / 'gap.mkv', [create_face('altered', seed) for seed in range(8)], times)
    [(result, images)] = create_inferencer().stream_with_images(
        path, cropped=True, job=CountingJob(1000), should_render_images=lambda _: True, **options
    )
    [segment] = result['segments']
    assert result['verdict'] == 'fake' and segment['start'] == 0
    assert segment['end'] == pytest.approx(options.get('end', times[-1]), abs=0.5)
    with HtmlReport() as report:
        report.add(result, images)
        assert len(''.join(report.render_html())) < 200_000


def test_a_segment_ends_where_a_frozen_frame_does(tmp_path):
    frames = [create_face('altered' if index < 8 else None, index) for index in range(12)]
    times = [index / 2 + 1e7 * (index >= 8) for index in range(12)]
    path = write_timed_video(tmp_path / 'gap.mkv', frames, times)
    [result] = create_inferencer()(path, cropped=True, job=CountingJob(1000))
    assert [(segment['start'], segment['end']) for segment in result['segments']] == [
        (0, pytest.approx(times[8], abs=0.3))
    ]


def test_a_job_reports_progress_and_stops_at_its_timeout():
    video, increments = np.stack([create_face()] * 8), []
    create_inferencer()([video, video], cropped=True, job=(job := Job(on_progress=increments.append)))
    assert job.progress == sum(increments) == 2 and len(increments) == 16
    with pytest.raises(JobTimeoutError, match='timeout of 0 s'):
        create_inferencer()(video, cropped=True, job=Job(timeout=0))


def test_repeated_frames_can_be_cancelled():
    """They are neither searched for faces nor scored."""
    video, job = np.broadcast_to(create_face(), (5000, 96, 96, 3)), Job()
    job.on_progress = lambda _: job.cancel() if job.progress > 0.001 else None
    with pytest.raises(JobCancelledError):
        create_inferencer()(video, cropped=True, fps=0.5, job=job)
    assert job.progress < 0.002


def test_sigint_stops_the_input_in_flight():
    job, is_interrupted = Job(), threading.Event()

    def interrupt_once(_):
        if job.progress > 0.01 and not is_interrupted.is_set():
            is_interrupted.set()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    job.on_progress = interrupt_once
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores SIGINT
    try:
        with pytest.raises(KeyboardInterrupt):
            create_inferencer()(np.broadcast_to(create_face(), (5000, 96, 96, 3)), cropped=True, frames=5000, job=job)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert job.progress < 0.5


@contextmanager
def block_large_input(monkeypatch, create_scorer):
    """Yield an inferencer while another thread is scoring an input that counts as large."""
    monkeypatch.setattr(pipeline, '_LARGE_FRAME_PIXELS', 0)
    is_scoring, is_released = threading.Event(), threading.Event()

    def block_first_call():
        if not is_scoring.is_set():
            is_scoring.set()
            is_released.wait(60)

    inferencer = create_inferencer(create_scorer(block_first_call))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(inferencer, create_face(), cropped=True)
        try:
            assert is_scoring.wait(60)
            yield inferencer
        finally:
            is_released.set()


def create_function_scorer(callback):
    return FunctionScorer(lambda faces: callback() or [0.1] * len(faces), CropRule(8))


def create_concurrent_scorer(callback):
    class CallbackScorer(BrightnessScorer):
        def __call__(self, faces):
            callback()
            return super().__call__(faces)

    return CallbackScorer()


def test_the_wait_for_another_large_input_times_out(monkeypatch):
    with block_large_input(monkeypatch, create_concurrent_scorer) as inferencer, pytest.raises(JobTimeoutError):
        inferencer(create_face(), cropped=True, job=Job(timeout=0.2))


@pytest.mark.filterwarnings('ignore:.*fork:DeprecationWarning')
@pytest.mark.parametrize('create_scorer', [create_concurrent_scorer, create_function_scorer])
def test_a_forked_child_inherits_no_held_lock(monkeypatch, create_scorer):
    with block_large_input(monkeypatch, create_scorer) as inferencer:

        def score_face():
            assert inferencer(create_face(), cropped=True)[0]['verdict'] == 'not_flagged'

        child = multiprocessing.get_context('fork').Process(target=score_face)
        child.start()
        child.join(30)
        child.kill()
    assert child.exitcode == 0
