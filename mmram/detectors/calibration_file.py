"""The schema of a calibration file, from which a detector's thresholds are computed."""

import hashlib
import sys
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import Field

from mmram.detectors.migrations import migrate_calibration
from mmram.detectors.schema import StrictModel, VersionedDocument
from mmram.utils.fileio import read_text, write_text

MediaType = Literal['image', 'video']
_Fraction = Annotated[float, Field(gt=0, lt=1)]
_NonNegative = Annotated[float, Field(ge=0)]


class ModelHashes(NamedTuple):
    """The hashes that bind a calibration to its model."""

    weights: str = ''  # the SHA-256 of the weights file
    identity: str = ''  # the SHA-256 of everything that changes the scores
    # Formats 1 to 3 record the weights alone. They apply only to a model with no setting that was added after them.
    predates_identity: bool = True


class ScoreThreshold(StrictModel):
    """A score above ``threshold`` is flagged. The last three fields record how the samples were scored."""

    threshold: float
    fpr: _Fraction
    confidence: _Fraction
    samples: int
    dataset: str
    frames: int
    detector: str
    cropped: bool


class OutputParameters(StrictModel):
    """How one output's logits vary among real faces. `mmram.inference.postprocessing.statistics` applies them."""

    # The standard deviation of one person's logits across frames.
    logit_std: Annotated[_NonNegative, Field(alias='jitter')]
    # The increase of the logit over which real faces become e times as rare.
    tail_scale: Annotated[_NonNegative, Field(alias='tail')]
    # The same among the temporal windows of one person.
    temporal_tail_scale: Annotated[_NonNegative, Field(alias='drift')]
    # Subtracted from every window's logit, which leaves most of the false-positive rate to people's means.
    window_penalty: Annotated[_NonNegative, Field(alias='reserve')] = 0
    # The increase of the logit for a face that is e times as blurred.
    blur_slope: Annotated[float, Field(alias='slope')] = 0
    # This output's threshold minus that of the first output.
    threshold_offset: Annotated[float, Field(alias='offset')] = 0


class ScoringMethod(StrictModel):
    """What a null distribution was measured with, besides the model and the face detector."""

    engine: Literal['int8', 'float32']
    revision: int  # of frame sampling, tracking and the decision rule
    # False for a face store, which has no secondary faces and no frames for a refinement pass.
    from_media: Annotated[bool, Field(alias='whole')]


class NullDistribution(StrictModel):
    """The test statistics of real inputs, for one media type and one way of detecting faces."""

    media_type: Annotated[MediaType, Field(alias='kind')]
    detector: str
    cropped: bool
    frames: Annotated[int, Field(ge=1)]
    fpr: _Fraction  # the default, which a prediction may override
    confidence: _Fraction
    method: ScoringMethod | None = None  # format 2 does not record it
    output_parameters: Annotated[list[OutputParameters], Field(min_length=1, alias='experts')]
    # By the name of the source.
    statistics: Annotated[dict[str, Annotated[list[float], Field(min_length=1)]], Field(min_length=1, alias='evidence')]

    @property
    def samples(self) -> int:
        return sum(map(len, self.statistics.values()))

    def matches(self, media_type: str, detector: str, cropped: bool) -> bool:
        """Return whether it applies to such inputs. The face detector is irrelevant for cropped faces."""
        return (self.media_type, self.cropped) == (media_type, cropped) and (cropped or self.detector == detector)


class Calibration(VersionedDocument):
    LATEST_VERSION: ClassVar[int] = 4
    ERROR_HINT: ClassVar[str] = 'Delete it, and run `mmram calibrate` again.'
    migrate_fields = staticmethod(migrate_calibration)

    version: Annotated[int, Field(ge=1, le=LATEST_VERSION)] = LATEST_VERSION
    weights_sha256: str
    model_sha256: str | None = None  # the model's identity, which formats 1 to 3 lack
    null_distributions: Annotated[list[NullDistribution], Field(alias='baselines')] = Field(default_factory=list)
    # Format 1's thresholds, which apply to the mean score of an input.
    thresholds: dict[MediaType, ScoreThreshold] = Field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.null_distributions or self.thresholds)

    @property
    def sha256(self) -> str:
        """The hash that journals store. It covers the fields of format 3, so that earlier scans can be resumed."""
        format_3 = self.model_copy(update={'version': min(self.version, 3)})
        return hashlib.sha256(format_3.model_dump_json(by_alias=True, exclude={'model_sha256'}).encode()).hexdigest()

    def with_null_distribution(self, new: NullDistribution) -> Calibration:
        """Return a copy in which ``new`` replaces whatever applied to the same inputs."""
        retained = [
            stored
            for stored in self.null_distributions
            if not stored.matches(new.media_type, new.detector, new.cropped)
        ]
        thresholds = {
            media_type: stored
            for media_type, stored in self.thresholds.items()
            if not new.matches(media_type, stored.detector, stored.cropped)
        }
        return self.model_copy(update={'null_distributions': [*retained, new], 'thresholds': thresholds})

    def write(self, path: Path, model: ModelHashes) -> None:
        """Write the latest format, bound to ``model``. Content that could not be read back leaves ``path`` as it is."""
        binding = {'version': self.LATEST_VERSION, 'weights_sha256': model.weights, 'model_sha256': model.identity}
        text = self.model_copy(update=binding).model_dump_json(by_alias=True)
        self.model_validate_json(text)
        write_text(path, text + '\n')


def read_calibration(path: Path | None, model: ModelHashes, quiet: bool = False) -> Calibration:
    """Return the calibration at ``path``, or an empty one if the file is missing or belongs to another model."""
    if path is not None and path.exists():
        calibration = Calibration.parse(read_text(path), path)
        if calibration.weights_sha256 != model.weights:
            mismatch = 'other weights'
        elif model.identity == calibration.model_sha256 or (
            calibration.model_sha256 is None and model.predates_identity
        ):
            return calibration
        else:
            mismatch = 'another architecture, crop rule or inference setting'
        if not quiet:
            print(f'note: {path} belongs to {mismatch}, and is not used.', file=sys.stderr)
    return Calibration(weights_sha256=model.weights)
