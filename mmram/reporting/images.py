"""The images that a report shows for one input. Each is a base64-encoded JPEG."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

FaceState = Literal['fake', 'not_flagged', 'unjudged']


class FaceBox(NamedTuple):
    person: int
    coordinates: tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the frame size
    state: FaceState  # in this frame


class AnnotatedFrame(NamedTuple):
    time: float
    image: str
    boxes: list[FaceBox]


class Heatmap(NamedTuple):
    person: int
    time: float
    face: str  # the model's input crop
    overlay: str


@dataclass
class ReportImages:
    """The aliases are the keys under which a journal stores these fields."""

    # By person number, in descending order of importance.
    thumbnails: Annotated[dict[int, str], Field(alias='portraits')] = field(default_factory=dict)
    annotated_frame: Annotated[AnnotatedFrame | None, Field(alias='scene')] = None
    heatmaps: list[Heatmap] = field(default_factory=list)
    # Frames for the flagged people whom `annotated_frame` does not show as flagged.
    further_scenes: list[AnnotatedFrame] = field(default_factory=list)
