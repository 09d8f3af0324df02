"""The input and the output of a dataset reader."""

from dataclasses import dataclass, field
from pathlib import Path

from mmram.errors import InputError
from mmram.media.sources import ClipSource

REAL, FAKE = 0, 1
CLASSES = ('real', 'fake')  # by label
SPLITS = ('train', 'val', 'test')


class LayoutError(InputError):
    """The root does not match its layout. `read_layout` appends the expected tree to the message."""


@dataclass(frozen=True)
class Request:
    """The requested part of a dataset."""

    root: Path
    split: str | None = None  # train, val, test or all; None is the layout's default
    label: int | None = None
    # A layout declares which of the remaining fields it supports. Each is named after its flag.
    quality: str | None = None  # raw, c23 or c40
    methods: tuple[str, ...] | None = None
    metadata: Path | None = None  # the directory of files that are a separate download
    subset: Path | None = None  # a list of the videos to keep
    set: str | None = None  # the name of a DeepfakeBench set

    def includes(self, *, split: str | None = None, label: int | None = None) -> bool:
        """Return whether clips of this ``split`` and ``label`` are requested."""
        return (split is None or self.split in (None, 'all', split)) and (label is None or self.label in (None, label))


@dataclass(frozen=True, slots=True)
class Clip:
    """One video, photo or face sequence."""

    id: str  # its full path below the root, with forward slashes
    label: int
    source: ClipSource
    split: str = ''  # train, val, test, or empty where the dataset has no splits
    method: str = ''  # the manipulation method of a fake


@dataclass
class Listing:
    """A dataset's clips, in a fixed order."""

    dataset: str
    clips: list[Clip]
    protocol: str = ''  # see `protocols`; empty for a user's own data
    cropped: bool = False  # whether each image is a final face crop already
    notes: list[str] = field(default_factory=list)  # messages for the user, such as skipped files
