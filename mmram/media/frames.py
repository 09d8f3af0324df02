"""The interface of every frame source: the timestamps of its frames, and decoding on request."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

TRAIN_FRAME_COUNT, TEST_FRAME_COUNT = 10, 32  # per video, in the paper's protocol
DEFAULT_FPS = 25  # for a source that states no frame rate


class Frame(NamedTuple):
    number: int  # its index in the video
    image: np.ndarray  # (H, W, 3) RGB
    landmarks: np.ndarray | None = None  # (81, 2), if the dataset provides them


class FrameSource(ABC):
    """A video, or an image as a video of one frame."""

    def __init__(self, timestamps: Sequence[float] | np.ndarray, duration: float, pixel_count: int = 1) -> None:
        self.timestamps = np.asarray(timestamps, float)  # in seconds, increasing
        self.duration = duration
        self.pixel_count = max(pixel_count, 1)  # per frame, if known before decoding
        self.keyframes = np.empty(0, int)  # the indices that are cheapest to decode
        self.notes: list[str] = []  # descriptions of corrupt data
        # Names the part of the file that cannot be examined. It is in ``notes`` too, and decoding may set it.
        self.unexamined: str | None = None

    def __len__(self) -> int:
        return len(self.timestamps)

    @abstractmethod
    def read_frames(self, indices: Sequence[int]) -> Iterator[Frame]:
        """Yield the frames at the increasing ``indices``. A corrupt frame is skipped, and recorded in ``notes``."""

    def get_pages(self) -> Sequence[FrameSource]:
        """Return one single-frame source for each independent image of a multi-page file, or else ``[self]``."""
        return [self]

    def get_metadata(self) -> Mapping[Any, Any]:
        """Return an image's text chunks and tags as Pillow provides them. Some are available only after decoding."""
        return {}

    def get_frame_index(self, time: float) -> int:
        """Return the index of the frame that is displayed at ``time`` seconds."""
        return max(int(self.timestamps.searchsorted(time + 1e-9, 'right')) - 1, 0)

    def sample_frames(self, count: int) -> Iterator[Frame]:
        """Yield at most ``count`` uniformly spaced frames, including the first and the last."""
        return self.read_frames(get_uniform_indices(len(self), count))

    def add_note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def mark_unexamined(self, description: str) -> None:
        """Record that part of the file cannot be examined. ``unexamined`` keeps the first ``description``."""
        self.add_note(description)
        self.unexamined = self.unexamined or description


def get_uniform_indices(length: int, count: int) -> list[int]:
    """Return ``count`` uniformly spaced indices from 0 to ``length - 1``, or all of them if there are fewer."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()
