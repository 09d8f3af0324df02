"""The inference pipeline of one input: decode, track, refine, decide and build the result."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image

from mmram.detectors.calibration_file import MediaType, ScoringMethod
from mmram.detectors.loading import Detector
from mmram.errors import InputError, ReasonCode, UnreadableError, format_internal_error
from mmram.inference import reasons
from mmram.inference.inputs import InputItem
from mmram.inference.postprocessing.decisions import decide_verdict, plan_refinement
from mmram.inference.postprocessing.observations import Observations
from mmram.inference.postprocessing.operating_point import DecisionRule, OperatingPoint
from mmram.inference.postprocessing.structures import Decision
from mmram.inference.result_builder import add_decision, compute_coverage, compute_protocol_score, mark_incomplete
from mmram.inference.thumbnails import render_report_images
from mmram.inference.tracking.frame_sampling import FrameSampler
from mmram.inference.tracking.tracker import FaceTracker
from mmram.media.decoder_errors import translate_decode_errors
from mmram.media.frames import FrameSource
from mmram.media.image_sources import ArraySource
from mmram.media.images import PixelLimits
from mmram.media.loading import create_frame_source, open_binary, wrap_pillow_image
from mmram.media.provenance import Provenance
from mmram.reporting.images import ReportImages
from mmram.reporting.results import Result, create_empty_result
from mmram.utils.device import get_cpu_count
from mmram.utils.parallel import ForkSafeLock

_LARGE_FRAME_PIXELS = 25e6
_MAX_DECODER_THREADS = 8


@dataclass(frozen=True)
class InferencePipeline:
    """Converts an input to its result and its report images. Several threads may call it at once."""

    model: Detector
    tracker: FaceTracker
    rules: Mapping[MediaType, DecisionRule]
    method: ScoringMethod
    frame_sampler: FrameSampler
    channel_order: str
    fps: float
    pixel_limits: PixelLimits
    large_frame_lock: ForkSafeLock  # only one input with large frames is processed at a time, to bound memory
    should_render_images: Callable[[Result], bool]

    def __call__(self, item: InputItem) -> tuple[Result, ReportImages]:
        """Return the result, also for a decode error or an internal error. System and usage errors are raised."""
        result = create_empty_result(item.name, self.model.name, self.model.identity or None)
        try:
            with ExitStack() as stack:
                return self._process_input(item, result, stack)
        except UnreadableError as error:
            return result | {'status': 'unreadable', 'reason': str(error), 'reason_code': error.code}, ReportImages()
        except InputError, ImportError, OSError:
            raise
        except Exception as error:
            logging.getLogger('mmram').error('Internal error:', exc_info=error)
            reason, code = format_internal_error(error), ReasonCode.INTERNAL_ERROR
            return result | {'status': 'error', 'reason': reason, 'reason_code': code}, ReportImages()

    def _process_input(self, item: InputItem, base_result: Result, stack: ExitStack) -> tuple[Result, ReportImages]:
        """Return the result and its images. The file's hash is stored in ``base_result``, which outlasts an error."""
        source, provenance, job = item.source, None, self.tracker.job
        job.check_cancelled()
        if isinstance(source, UnreadableError):
            raise source
        if isinstance(source, np.ndarray):
            frame_source: FrameSource = ArraySource(source, self.channel_order, self.fps)
        elif isinstance(source, Image.Image):
            frame_source = wrap_pillow_image(source, job.check_cancelled)
        else:
            with translate_decode_errors():
                provenance = Provenance(file := stack.enter_context(open_binary(source)))
            base_result['sha256'] = provenance.sha256
            thread_count = min(get_cpu_count(), _MAX_DECODER_THREADS)
            frame_source = create_frame_source(file, thread_count, job.check_cancelled, self.pixel_limits)
        if frame_source.pixel_count > _LARGE_FRAME_PIXELS:
            stack.enter_context(job.acquire_lock(self.large_frame_lock))

        tracking_result = self.tracker.track(frame_source, self.frame_sampler)
        planner = partial(plan_refinement, rule=self.rules[tracking_result.observations.media_type])
        observations = self.tracker.refine(frame_source, tracking_result, planner).observations

        result = self._add_media_properties(base_result, frame_source, observations)
        result['declared'] = provenance.get_origin_claim(frame_source.get_metadata()) if provenance else None
        result, decision = self._add_verdict(result, frame_source, observations)
        if frame_source.unexamined:
            result = mark_incomplete(result, frame_source.unexamined)
        if decision and self.should_render_images(result):
            return result, render_report_images(observations, decision, frame_source, self.tracker)
        return result, ReportImages()

    def _add_media_properties(self, result: Result, frame_source: FrameSource, observations: Observations) -> Result:
        coverage, notes = compute_coverage(observations, self.frame_sampler.start), list(frame_source.notes)
        if coverage and not self.frame_sampler.dense and len(observations.sampled_times) < len(frame_source):
            notes += reasons.describe_sampling_gap(coverage['longest_gap'])
        return result | {
            'kind': observations.media_type,
            'length': len(frame_source),
            'duration': round(frame_source.duration, 3) if observations.media_type == 'video' else None,
            'examined': coverage,
            'notes': notes,
        }

    def _add_verdict(
        self, result: Result, frame_source: FrameSource, observations: Observations
    ) -> tuple[Result, Decision | None]:
        """Return the updated result and its decision, which is None if no face was observed."""
        if not observations.faces:
            detector_name, has_sampled_frames = self.tracker.face_detector.name, bool(observations.sampled_times)
            reason, code = reasons.explain_no_face(detector_name, has_sampled_frames, frame_source.duration)
            return result | {'status': 'no_face', 'reason': reason, 'reason_code': code}, None
        rule, score = self.rules[observations.media_type], compute_protocol_score(observations)
        decision = decide_verdict(observations, rule, score)
        result = add_decision(result | {'score': score}, observations, decision, self.tracker.scorer.output_names)
        if observations.media_type == 'image':
            result['notes'] += reasons.describe_pages(decision, len(frame_source))
            result['notes'] += reasons.describe_small_faces(decision)
        if result['verdict']:
            distribution = rule.null_distribution if isinstance(rule, OperatingPoint) else None
            result['notes'] += reasons.describe_method_mismatch(distribution, self.method)
        return result, decision
