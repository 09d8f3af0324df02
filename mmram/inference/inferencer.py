"""`DeepfakeInferencer`, the Python API for scoring images and videos."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, get_args

from tqdm import tqdm

from mmram.detectors.calibration_file import MediaType, ScoringMethod
from mmram.detectors.loading import ModelSource, load_detector
from mmram.errors import InputError
from mmram.face_detection.face_detector import FaceDetector
from mmram.inference.inputs import Input, InputItem, expand_inputs, is_single_input
from mmram.inference.options import PredictOptions, parse_options
from mmram.inference.pipeline import InferencePipeline
from mmram.inference.postprocessing.observations import SCORING_REVISION
from mmram.inference.postprocessing.operating_point import DecisionRule, MissingThreshold, select_decision_rule
from mmram.inference.reasons import format_reason
from mmram.inference.tracking.frame_sampling import FrameSampler
from mmram.inference.tracking.job import Job
from mmram.inference.tracking.tracker import FaceTracker
from mmram.media.frames import DEFAULT_FPS, TEST_FRAME_COUNT
from mmram.media.images import PixelLimits
from mmram.reporting.html_report import REPORT_FILE, HtmlReport
from mmram.reporting.images import ReportImages
from mmram.reporting.results import Result
from mmram.utils.device import get_cpu_count, select_inference_device
from mmram.utils.parallel import ForkSafeLock, map_with_prefetch

Inputs = Input | Iterable[Input | InputItem]
_MAX_CONCURRENT_INPUTS = 4


class DeepfakeInferencer:
    """Scores files, directories, bytes, arrays and Pillow images, with the code and the protocol of `mmram test`.

    Args:
        model: The default is the shipped detector. See `load_detector` for this, ``device`` and ``engine``.
        detector: The face detector, 'retinaface' or 'hog'. The default is the one used for the model's training data.

    Example:
        >>> [result] = DeepfakeInferencer()('interview.mp4')
        >>> result['status'], result['suspicion'], result['verdict']
    """

    def __init__(
        self,
        model: ModelSource = None,
        device: str | None = None,
        detector: str | None = None,
        engine: str | None = None,
    ) -> None:
        self.model = load_detector(model, device, engine)
        self.detector = detector or self.model.face_detector
        self.calibration = self.model.load_calibration()
        self._method = ScoringMethod(engine=self.model.scorer.engine, revision=SCORING_REVISION, from_media=True)
        device_name = select_inference_device(device)
        self._face_detectors = {
            cropped: FaceDetector(self.detector, cropped, device=device_name) for cropped in (False, True)
        }
        self._large_frame_lock = ForkSafeLock()

    @property
    def settings(self) -> dict[str, Any]:
        """Everything besides the input and the options that determines a result. A journal stores it."""
        return {
            'model': self.model.sha256,
            'model_sha256': self.model.identity,
            'calibration': self.calibration.sha256,
            'engine': self._method.engine,
            'revision': self._method.revision,
            'detector': self.detector,
        }

    def warm_up(self) -> None:
        """Load the face detector, which is otherwise loaded for the first input."""
        self._face_detectors[False].load()

    def __call__(self, inputs: Inputs, **options: Any) -> list[Result]:
        """Return one result per input, in order. See `stream` for the options."""
        return list(self.stream(inputs, **options))

    def stream(self, inputs: Inputs, *, report: str | Path | None = None, **options: Any) -> Iterator[Result]:
        """Yield each result when it is ready, in order. See `stream_with_images` for the options.

        If ``report`` names a directory, report.html is written there after the last result.
        """
        if report is None:
            yield from (result for result, _ in self.stream_with_images(inputs, **options))
            return
        (report := Path(report).expanduser()).mkdir(parents=True, exist_ok=True)  # fail before any work is done
        with HtmlReport() as html_report:
            outcomes = self.stream_with_images(inputs, should_render_images=html_report.needs_images, **options)
            for result, images in outcomes:
                html_report.add(result, images)
                yield result
            html_report.write(report / REPORT_FILE)

    def stream_with_images(
        self,
        inputs: Inputs,
        options: PredictOptions | None = None,
        *,
        channel_order: str = 'bgr',
        fps: float = DEFAULT_FPS,
        pixel_limits: PixelLimits | None = None,
        should_render_images: Callable[[Result], bool] = lambda _: False,
        progress: bool = False,
        job: Job | None = None,
        **overrides: Any,
    ) -> Generator[tuple[Result, ReportImages]]:
        """Return a generator of each result with its report images. Invalid options raise before any work.

        Args:
            inputs: Paths, bytes, open files, Pillow images, (H, W, 3) uint8 images and (T, H, W, 3) uint8 videos.
            channel_order: The channel order of arrays: 'bgr', as in OpenCV and OpenMMLab, or 'rgb'.
            fps: The frame rate of arrays that are videos.
            pixel_limits: An input with larger frames is rejected before it is decoded.
            should_render_images: Selects the results that get images. The others get an empty `ReportImages`.
            progress: Show a progress bar on a terminal, after 2 s.
            job: Lets another thread monitor or cancel the call. It is cancelled when the generator is closed.
            overrides: Fields of `PredictOptions`, which replace those of ``options``.
        """
        if not 0 < fps < math.inf:
            raise InputError(f'fps must be a number of frames per second above 0, got {fps}.')
        options = parse_options(dict(options or ()) | overrides)
        dense = options.frames is None and options.every is None
        frame_count = self._get_default_frame_count(options.cropped) if dense else options.frames
        sampler = FrameSampler(frame_count, options.every, options.start, options.end, dense)
        rules, face_detector = self._select_rules(options, sampler), self._face_detectors[options.cropped]
        sources: Any = [inputs] if is_single_input(inputs) else inputs
        items: Iterable[InputItem] = expand_inputs(sources)
        # A caller's generator may wait for each result, or reuse its buffer, so only a sequence is read ahead.
        if isinstance(sources, Sequence):
            items = list(items)
        item_count = len(items) if isinstance(items, list) else 0
        concurrency = min(get_cpu_count(), _MAX_CONCURRENT_INPUTS) if item_count else 1

        def run_job(job: Job) -> Generator[tuple[Result, ReportImages]]:
            job.start()
            with (
                _show_progress(job, item_count if progress else 0),
                ThreadPoolExecutor(get_cpu_count()) as face_pool,
                ThreadPoolExecutor(concurrency) as file_pool,
            ):
                pipeline = InferencePipeline(
                    self.model,
                    FaceTracker(self.model.scorer, face_detector, face_pool, job),
                    rules,
                    self._method,
                    sampler,
                    channel_order,
                    fps,
                    pixel_limits or PixelLimits(),
                    self._large_frame_lock,
                    should_render_images,
                )
                try:
                    with closing(map_with_prefetch(file_pool, pipeline, items, concurrency)) as outcomes:
                        yield from outcomes
                finally:
                    job.cancel()  # after a KeyboardInterrupt, the pools would otherwise wait for the inputs in flight

        return run_job(job or Job())

    def _get_default_frame_count(self, cropped: bool) -> int:
        """Return the number of protocol frames per video with which the model was calibrated."""
        for distribution in self.calibration.null_distributions:
            if distribution.matches('video', self.detector, cropped):
                return distribution.frames
        threshold = self.calibration.thresholds.get('video')
        return threshold.frames if threshold else TEST_FRAME_COUNT

    def _select_rules(self, options: PredictOptions, sampler: FrameSampler) -> dict[MediaType, DecisionRule]:
        """Return the decision rule of each media type. Raise if none supports the requested ``options.fpr``."""
        rules: dict[MediaType, DecisionRule] = {
            media_type: select_decision_rule(
                self.calibration, media_type, self.detector, options.cropped, options.fpr, sampler.protocol_frame_count
            )
            for media_type in get_args(MediaType)
        }
        reasons = [format_reason(rule) for rule in rules.values() if isinstance(rule, MissingThreshold)]
        if options.fpr is not None and len(reasons) == len(rules):
            raise InputError(f'--fpr {options.fpr:g} cannot be guaranteed: {"; ".join(dict.fromkeys(reasons))}.')
        return rules


@contextmanager
def _show_progress(job: Job, item_count: int) -> Iterator[None]:
    """Show the progress of ``job`` on a terminal, unless ``item_count`` is 0."""
    if not item_count:  # even a disabled tqdm takes a global lock, which a forked child could inherit locked
        yield
        return
    bar_format = '{percentage:3.0f}%|{bar}| {n:.1f}/{total:.0f} inputs [{elapsed}<{remaining}]'
    # The fractions of an input's frames can add up to slightly more than 1.
    with tqdm(total=item_count + 1e-6, bar_format=bar_format, delay=2, leave=False, disable=None) as bar:
        job.on_progress = bar.update
        yield
