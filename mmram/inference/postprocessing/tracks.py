"""Grouping observations into one track per person, and the quality checks of a track."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mmram.inference.postprocessing.observations import FaceObservation, Observations, QualityIssue, compute_mean_score

MIN_SEGMENT_SECONDS = 0.8  # a blink, a hand or motion blur raises the score for less time than this
MIN_SEGMENT_FRAMES = 3
_MIN_VISIBILITY_FACTOR = 1.25  # times the minimum segment duration, for a track with too few faces for a mean


@dataclass(frozen=True)
class Track:
    """One person's faces, in temporal order."""

    person: int
    all_faces: list[FaceObservation]  # in the sampled frames
    usable_faces: list[FaceObservation]  # those that pass the quality checks
    # By ascending time: each usable face, and None at each adjacent sampled time without one.
    sampled_faces: dict[float, FaceObservation | None]
    refined_faces: dict[float, FaceObservation | None]  # the refinement results, by time
    observations: Observations

    @property
    def min_segment_seconds(self) -> float:
        """The minimum duration of a flagged segment. It is shorter in a very short video."""
        start, end = self.observations.time_range
        return min(MIN_SEGMENT_SECONDS, (end - start) / 2)

    @cached_property
    def has_enough_faces(self) -> bool:
        """Whether the track is long enough to be classified by its mean score."""
        is_image = self.observations.media_type == 'image'
        sampled_count = 1 if is_image else len(self.observations.sampled_times)  # pages are independent images
        if len(self.usable_faces) < max(min(MIN_SEGMENT_FRAMES, math.ceil(sampled_count / 4)), 1):
            return False
        return sampled_count <= 4 or self.usable_faces[-1].time - self.usable_faces[0].time >= self.min_segment_seconds

    @cached_property
    def quality_issue(self) -> QualityIssue | None:
        """The reason why the person cannot be classified, or None."""
        blurred_count = sum(face.quality_issue is QualityIssue.TOO_BLURRED for face in self.all_faces)
        if blurred_count > len(self.usable_faces):  # the minority that passes the check is no more reliable
            return QualityIssue.TOO_BLURRED
        if not self.usable_faces:
            return QualityIssue.TOO_SMALL
        if self.has_enough_faces or self._get_max_visible_seconds() > _MIN_VISIBILITY_FACTOR * self.min_segment_seconds:
            return None
        return QualityIssue.TOO_BRIEF

    def _get_max_visible_seconds(self) -> float:
        """Return the longest time for which the person may have been visible, between sampled frames without them."""
        last_absence, end = self.observations.time_range
        max_seconds, was_visible = 0.0, False
        for time, face in [*self.sampled_faces.items(), (end, None)]:
            if face is None:
                if was_visible:
                    max_seconds = max(max_seconds, time - last_absence)
                last_absence = time
            was_visible = face is not None
        return max_seconds


def build_tracks(observations: Observations) -> list[Track]:
    """Return one track per person, sorted by person ID."""
    faces_by_person: dict[int, list[FaceObservation]] = defaultdict(list)
    refined_by_person: dict[int, dict[float, FaceObservation | None]] = defaultdict(dict)
    for face in sorted(observations.faces):
        faces_by_person[face.person].append(face)
    for person, time, refined_face in observations.refinements:
        refined_by_person[person][time] = refined_face
    times = sorted(observations.sampled_times.values())
    neighborhoods = {time: times[max(index - 1, 0) : index + 2] for index, time in enumerate(times)}
    tracks = []
    for person, faces in sorted(faces_by_person.items()):
        usable = {face.time: face for face in faces if not face.quality_issue}
        nearby_times = sorted({neighbor for time in usable for neighbor in neighborhoods[time]})
        sampled = {time: usable.get(time) for time in nearby_times}
        tracks.append(Track(person, faces, list(usable.values()), sampled, refined_by_person[person], observations))
    return tracks


def find_highest_scoring_person(tracks: Sequence[Track]) -> int | None:
    """Return the person with the highest mean score. Short tracks are excluded: their mean is often high by chance."""
    candidates = [track for track in tracks if track.has_enough_faces and not track.quality_issue]
    max_length = max((len(track.usable_faces) for track in candidates), default=0)
    scores = {
        track.person: compute_mean_score(track.usable_faces) or 0
        for track in candidates
        if 4 * len(track.usable_faces) >= max_length
    }
    return max(scores, key=scores.__getitem__, default=None)
