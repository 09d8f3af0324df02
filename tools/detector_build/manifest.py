"""The manifest of a detector's data: which files of a corpus directory train it, and which calibrate it."""

import random
import re
import tomllib
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from mmram.detectors.schema import format_validation_error
from mmram.errors import InputError
from mmram.media.sources import MEDIA_SUFFIXES, find_media
from mmram.utils.csv_io import read_csv_rows
from mmram.utils.fileio import read_text


class _Section(BaseModel):
    model_config = ConfigDict(extra='forbid', frozen=True)


class LabelFilter(_Section):
    """Excludes the files whose row in a CSV file has one of the ``excluded`` values in ``column``."""

    path: str  # its column 'file' holds the file names
    column: str
    excluded: list[str]


class FileSet(_Section):
    """A reproducible selection of media files. Paths are relative to the corpus directory."""

    paths: list[str] = []  # by default, the directory of the set's name
    pattern: str = ''  # a regular expression that a file's name starts with
    group: str = '.*'  # a regular expression for the start of a file's stem that identifies its person or video
    half: Literal[0, 1] | None = None  # of the groups, by the parity of their CRC-32
    excluded_paths: list[str] = []  # groups that also occur in these directories are excluded
    label_filter: LabelFilter | None = None
    files_per_group: int | None = None
    file_count: int | None = None
    # 'crop' and 'retouch' derive an image from each file's largest face, and 'split' one from every face.
    transform: Literal['crop', 'retouch', 'split'] | None = None
    cropped: bool = False

    def select_files(self, corpus: Path, default_path: str) -> list[Path]:
        """Return the selected files. Raise `InputError` if a directory is missing or nothing is selected."""
        excluded_groups = {self._get_group(path) for path in _list_media(corpus, self.excluded_paths)}
        excluded_names = set()
        if labels := self.label_filter:
            rows = read_csv_rows(corpus / labels.path, ['file', labels.column])
            excluded_names = {Path(row['file']).name for _, row in rows if row[labels.column] in labels.excluded}
        groups = defaultdict(list)
        for path in _list_media(corpus, self.paths or [default_path]):
            group = self._get_group(path)
            is_in_half = self.half in (None, zlib.crc32(group.encode()) % 2)
            is_excluded = group in excluded_groups or path.name in excluded_names
            if is_in_half and not is_excluded and re.match(self.pattern, path.name):
                groups[group].append(path)
        rng = random.Random(0)
        files = [path for paths in groups.values() for path in rng.sample(paths, len(paths))[: self.files_per_group]]
        if not files:
            raise InputError(f'The manifest selects no file of {self.paths or default_path} in {corpus}.')
        return sorted(rng.sample(files, len(files))[: self.file_count])

    def _get_group(self, path: Path) -> str:
        return match[0] if (match := re.match(self.group, path.stem)) else path.stem


class TrainingSet(FileSet):
    frame_count: int = 5  # of each video
    fold: int | None = None  # related sets share a fold, and are left out together
    weight: float = 1  # of a deepfake set among the others


class RealSet(TrainingSet):
    # The sampling weights as a face to disturb, as the partner of a generated image, and of a generated frame.
    weights: tuple[float, float, float]


class DeepfakeSet(TrainingSet):
    """Its directory has the subdirectories real/ and fake/."""

    extra_real_paths: list[str] = []


class CalibrationCondition(_Section):
    detector: Literal['retinaface', 'hog'] = 'retinaface'
    cropped: bool = False
    sources: dict[str, FileSet]


class Manifest(_Section):
    real: dict[str, RealSet]
    deepfakes: dict[str, DeepfakeSet]
    generated_images: dict[str, TrainingSet]
    generated_videos: dict[str, TrainingSet]
    calibration: list[CalibrationCondition]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(tomllib.loads(read_text(path)))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f'{path} is not valid TOML: {error}.') from None
        except ValidationError as error:
            raise InputError(f'{path} is not a valid manifest: {format_validation_error(error)}.') from None


def _list_media(corpus: Path, relative_paths: list[str]) -> list[Path]:
    directories = [corpus / relative_path for relative_path in relative_paths]
    if missing := [directory for directory in directories if not directory.is_dir()]:
        raise InputError(f'The manifest needs the directory {missing[0]}, which does not exist. Nothing is downloaded.')
    return [path for directory in directories for path in sorted(find_media(directory, MEDIA_SUFFIXES))]
