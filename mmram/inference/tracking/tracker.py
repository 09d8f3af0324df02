"""The face tracker: detects, scores and associates the faces of an input. Its stages overlap on a thread pool."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from mmram.detectors import Scorer
from mmram.detectors.calibration_file import MediaType
from mmram.face_detection.face_detector import DetectedFace, FaceDetector
from mmram.face_detection.geometry import Face
from mmram.face_detection.quality import estimate_blur
from mmram.inference.postprocessing.observations import (
    MAX_STRIDE_SECONDS,
    FaceObservation,
    Observations,
    QualityIssue,
    RefinementRequest,
    RefinementResult,
)
from mmram.inference.tracking.association import (
    Appearance,
    TrackedFace,
    assign_distinct_person_ids,
    assign_person_ids,
    compute_appearance_descriptor,
    compute_match_margin,
    is_nearby,
)
from mmram.inference.tracking.augmentation import score_crops
from mmram.inference.tracking.frame_sampling import FrameSampler, is_still_image
from mmram.inference.tracking.job import Job
from mmram.media.frames import Frame, FrameSource
from mmram.utils.device import get_cpu_count
from mmram.utils.parallel import map_with_prefetch

# If more of a frame's counted faces than this fail the quality checks, they are not scored, and there is no protocol
# score: scoring them would be slow, and would not change the verdict.
_MAX_UNUSABLE_FACES = 16
_MAX_PREFETCH_PIXELS = 40e6  # of the decoded frames that wait for the face detector
RefinementPlanner = Callable[[Observations], Sequence[RefinementRequest]]


class PendingFace(NamedTuple):
    """A detected face that is not yet scored."""

    tracked: TrackedFace
    face: Face | None  # None if it is not to be scored

    @classmethod
    def from_observation(cls, observation: FaceObservation, face: Face) -> Self:
        """Measure the blur and the appearance. A face with a quality issue is scored only if the protocol counts it."""
        if observation.quality_issue is not QualityIssue.TOO_SMALL:
            observation = observation._replace(blur=estimate_blur(face))
        tracked = TrackedFace(observation, Appearance(compute_appearance_descriptor(face.image)))
        return cls(tracked, face if observation.counted or not observation.quality_issue else None)

    @property
    def is_usable(self) -> bool:
        return not self.tracked.observation.quality_issue


@dataclass(frozen=True)
class TrackingResult:
    """Observations, with the appearances by which refinement re-identifies their people."""

    observations: Observations
    appearances: dict[FaceObservation, Appearance]


@dataclass(frozen=True)
class FaceTracker:
    """Converts frames to observations. ``job`` receives the progress, and can cancel at every frame and face."""

    scorer: Scorer
    face_detector: FaceDetector
    pool: Executor
    job: Job = field(default_factory=Job)

    def track(self, frame_source: FrameSource, sampler: FrameSampler) -> TrackingResult:
        """Return every face in the sampled frames, with its logits and its person ID."""
        is_still = is_still_image(frame_source)
        frame_indices = sampler.get_frame_indices(frame_source, self.job.check_cancelled)
        protocol_indices = set(sampler.get_protocol_indices(frame_source))
        sampled_times: dict[int, float] = {}
        duplicates: dict[int, list[int]] = defaultdict(list)  # the identical later frames, by frame index

        def read_distinct_frames() -> Iterator[Frame]:
            """Skip a frame that equals the previous one, except a protocol frame, in which more faces may count."""
            previous = None
            for frame in frame_source.read_frames(frame_indices):
                self.job.check_cancelled()
                sampled_times[frame.number] = float(frame_source.timestamps[frame.number])
                self.job.add_progress(1 / len(frame_indices))
                if previous and frame.number not in protocol_indices and np.array_equal(frame.image, previous.image):
                    duplicates[previous.number].append(frame.number)
                else:
                    yield (previous := frame)

        detections = self._detect_faces(frame_source, read_distinct_frames(), protocol_indices)
        pending_faces = (pending for _, frame_faces in detections for pending in _skip_unusable_crowd(frame_faces))
        faces = score_faces(self.scorer, self.pool, pending_faces, self.job, is_still=is_still)
        faces += [
            TrackedFace(observation._replace(frame=index, time=sampled_times[index], counted=False), appearance)
            for observation, appearance in faces
            for index in duplicates[observation.frame]
        ]
        if is_still:
            appearances = dict(assign_distinct_person_ids(faces))
        else:
            appearances = dict(assign_person_ids(faces, self.scorer.tracking, self.job.check_cancelled))
        media_type: MediaType = 'image' if is_still else 'video'
        observations = Observations(media_type, sampler.get_time_range(frame_source), sampled_times, list(appearances))
        return TrackingResult(observations, appearances)

    def refine(self, frame_source: FrameSource, result: TrackingResult, planner: RefinementPlanner) -> TrackingResult:
        """Return ``result`` after as many refinement passes as ``planner`` requests."""
        while requests := planner(result.observations):
            self.job.check_cancelled()
            result = self._run_refinement_pass(frame_source, result, requests)
        return result

    def _run_refinement_pass(
        self, frame_source: FrameSource, result: TrackingResult, requests: Sequence[RefinementRequest]
    ) -> TrackingResult:
        observations, appearances = result.observations, result.appearances.copy()
        known_faces = {(face.frame, face.person): face for face in appearances if not face.quality_issue}
        frames = [frame_source.get_frame_index(request.time) for request in requests]
        anchors: dict[int, dict[int, FaceObservation]] = defaultdict(dict)  # by frame index and person ID
        for frame, (anchor, _) in zip(frames, requests, strict=True):
            if frame not in observations.sampled_times and (frame, anchor.person) not in known_faces:
                anchors[frame][anchor.person] = anchor

        def detect_nearby_faces() -> Iterator[PendingFace]:
            for frame, frame_faces in self._detect_faces(frame_source, frame_source.read_frames(sorted(anchors)), ()):
                boxes = np.array([anchor.box for anchor in anchors[frame].values()])
                for pending in frame_faces:
                    if pending.face is not None and is_nearby(pending.tracked.observation.box, boxes).any():
                        yield pending

        candidates = [
            (compute_match_margin(tracked.appearance, appearances[anchor], self.scorer.tracking), person, tracked)
            for tracked in score_faces(self.scorer, self.pool, detect_nearby_faces(), self.job, is_still=False)
            for person, anchor in anchors[tracked.observation.frame].items()
            if is_nearby(tracked.observation.box, np.array([anchor.box]))[0]
        ]
        matched_faces = set()
        for margin, person, (face, appearance) in sorted(candidates, key=lambda candidate: -candidate[0]):
            if margin > 0 and (face.frame, person) not in known_faces and face not in matched_faces:
                matched_faces.add(face)
                known_faces[face.frame, person] = assigned_face = face._replace(person=person)
                appearances[assigned_face] = appearance
        refinements = [
            RefinementResult(anchor.person, time, known_faces.get((frame, anchor.person)))
            for frame, (anchor, requested_time) in zip(frames, requests, strict=True)
            for time in (requested_time, *_get_freeze_bounds(frame_source, frame, observations.time_range))
        ]
        return TrackingResult(replace(observations, refinements=observations.refinements + refinements), appearances)

    def _detect_faces(
        self, frame_source: FrameSource, frames: Iterable[Frame], protocol_indices: Collection[int]
    ) -> Iterator[tuple[int, list[PendingFace]]]:
        """Yield each frame's index and faces.

        Protocol frames are detected with the size hint of `mmram prepare`, so that both give the same boxes. For other
        frames, one detector pass is enough.
        """

        def detect_in_frame(hinted_frame: tuple[Frame, float | None]) -> tuple[int, list[PendingFace]]:
            self.job.check_cancelled()
            frame, size_hint = hinted_frame
            time, is_protocol_frame = float(frame_source.timestamps[frame.number]), frame.number in protocol_indices
            detections = self.face_detector(frame, size_hint=size_hint if is_protocol_frame else None)
            return frame.number, [self._prepare_face(detected, time, is_protocol_frame) for detected in detections]

        if protocol_indices and not is_still_image(frame_source):
            hinted_frames = self.face_detector.attach_size_hint(frame_source, frames)
        else:
            hinted_frames = ((frame, None) for frame in frames)
        max_pending = int(np.clip(_MAX_PREFETCH_PIXELS / frame_source.pixel_count, 1, get_cpu_count() + 2))
        return map_with_prefetch(self.pool, detect_in_frame, hinted_frames, max_pending)

    def _prepare_face(self, detected: DetectedFace, time: float, is_protocol_frame: bool) -> PendingFace:
        """Return the detected face upright and measured."""
        face, counted = detected.face, detected.is_primary and is_protocol_frame
        observation = FaceObservation(detected.frame, time, 0, tuple(detected.box.tolist()), counted=counted)
        if observation.quality_issue is not QualityIssue.TOO_SMALL:
            face, quarter_turns = self.face_detector.rotate_upright(face)
            observation = observation._replace(quarter_turns=quarter_turns)
        return PendingFace.from_observation(observation, face)


def _skip_unusable_crowd(faces: list[PendingFace]) -> list[PendingFace]:
    """Return one frame's ``faces``, with the unusable ones excluded from scoring if there are too many."""
    if sum(pending.face is not None and not pending.is_usable for pending in faces) <= _MAX_UNUSABLE_FACES:
        return faces
    return [pending if pending.is_usable else pending._replace(face=None) for pending in faces]


def _get_freeze_bounds(frame_source: FrameSource, frame: int, time_range: tuple[float, float]) -> tuple[float, ...]:
    """Return the first and last time within ``time_range`` at which a frozen frame is shown, or () for another frame.

    A frame is frozen if it is shown for longer than one refinement pass advances. Covering its entire duration at once
    bounds the number of passes by the number of frames, whatever their timestamps are.
    """
    next_time = frame_source.timestamps[frame + 1] if frame + 1 < len(frame_source) else frame_source.duration
    start, end = float(max(frame_source.timestamps[frame], time_range[0])), float(min(next_time, time_range[1]))
    return (round(start, 3), round(end - 0.001, 3)) if end - start > MAX_STRIDE_SECONDS else ()


def score_faces(
    scorer: Scorer, pool: Executor, faces: Iterable[PendingFace], job: Job, *, is_still: bool
) -> list[TrackedFace]:
    """Return ``faces`` with their logits and embeddings. ``is_still`` is True for the faces of a still image."""
    unscored = []

    def generate_crops() -> Iterator[tuple[TrackedFace, np.ndarray, bool]]:
        for tracked, face in faces:
            job.check_cancelled()
            if face is None:
                unscored.append(tracked)
            else:
                yield tracked, scorer.crop_rule(face), is_still

    scored = [
        TrackedFace(observation._replace(logits=prediction.logits), appearance._replace(embedding=prediction.embedding))
        for (observation, appearance), prediction in score_crops(scorer, pool, generate_crops())
    ]
    return scored + unscored
