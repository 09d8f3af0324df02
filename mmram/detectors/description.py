"""The description that is stored with a model's weights, and the module types that it may name.

Numbers and booleans only shape a network, so any argument may be one. A string can name a file, a URL or a class, so
strings are accepted only under the keys that are declared here.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, JsonValue, Tag

from mmram.detectors.migrations import migrate_description
from mmram.detectors.schema import StrictModel, VersionedDocument
from mmram.errors import InputError
from mmram.face_detection.geometry import CONTEXT_MARGIN

CHECKPOINT_KEY = 'mmram'  # in a checkpoint's meta
MAX_INPUT_SIZE = 1024

_Number = Annotated[int, Field(ge=-16_384, le=16_384)] | Annotated[float, Field(ge=-16_384, le=16_384)] | bool | None
_Numbers = _Number | Annotated[list[_Number | Annotated[list[_Number], Field(max_length=64)]], Field(max_length=64)]
_Identifier = Annotated[str, Field(pattern=r'^[\w-]{0,64}$')]
_PatchSize = Annotated[int, Field(ge=4, le=64)]
_TypeName = Annotated[str, Field(pattern=r'^(\w{1,64}\.)?\w{1,64}$')]
_ChannelMeans = Annotated[list[Annotated[float, Field(ge=0, le=255)]], Field(min_length=3, max_length=3)]
Margin = Annotated[float, Field(gt=-0.5, le=CONTEXT_MARGIN)]
_Similarity = Annotated[float, Field(ge=-1, le=2)]
InputSize = Annotated[int, Field(ge=8, le=MAX_INPUT_SIZE)]

_MMPRETRAIN_BACKBONES = (
    'BEiTViT CSPDarkNet CSPResNeXt CSPResNet ConvNeXt DaViT DeiT3 DistilledVisionTransformer EdgeNeXt EfficientFormer '
    'EfficientNet EfficientNetV2 HorNet MobileNetV2 MobileNetV3 MobileOne MobileViT PCPVT PoolFormer RIFormer RegNet '
    'RepLKNet RepVGG Res2Net ResNeSt ResNeXt ResNet ResNetV1c ResNetV1d ResNet_CIFAR SEResNeXt SEResNet SVT DenseNet '
    'ShuffleNetV1 ShuffleNetV2 SwinTransformer SwinTransformerV2 TinyViT VAN VGG ViTEVA02 VisionTransformer'
)
# The module types that may be built from a file, besides those that a user registers.
ALLOWED_MODULE_TYPES = {
    'backbone': {'mmram.TimmEncoder', *(f'mmpretrain.{name}' for name in _MMPRETRAIN_BACKBONES.split())},
    'head': {'mmram.ClassificationHead', 'mmram.Experts', 'mmram.PatchHead'},
}


class _NumericArguments(StrictModel):
    model_config = ConfigDict(extra='allow')
    __pydantic_extra__: dict[_Identifier, _Numbers]


class _LayerConfig(_NumericArguments):
    type: Literal[
        'BN',
        'BN2d',
        'SyncBN',
        'GN',
        'LN',
        'LN2d',
        'IN',
        'GELU',
        'ReLU',
        'ReLU6',
        'LeakyReLU',
        'SiLU',
        'Swish',
        'HSwish',
    ]


class BackboneConfig(_NumericArguments):
    type: _TypeName
    tune: Literal['all', 'norms', 'lora', 'none'] = 'all'
    lora_rank: Annotated[int, Field(ge=1, le=1024)] = 8
    depth: Annotated[int, Field(ge=1, le=269)] | None = None
    patch_size: _PatchSize | list[_PatchSize] | None = None
    # timm's. A name with a colon or a slash would be a download source.
    model_name: Annotated[str, Field(pattern=r'^\w[\w.-]{0,127}$')] | None = None
    global_pool: _Identifier = ''
    pos_embed: _Identifier = ''
    act_layer: _Identifier | None = None
    norm_layer: _Identifier | None = None
    # mmpretrain's.
    arch: _Identifier | _NumericArguments | None = None
    style: _Identifier = ''
    out_type: _Identifier = ''
    interpolate_mode: _Identifier = ''
    norm_cfg: _LayerConfig | None = None
    act_cfg: _LayerConfig | None = None
    patch_cfg: _NumericArguments | None = None
    layer_cfgs: _NumericArguments | None = None
    stage_cfgs: _NumericArguments | None = None


class _PatchHead(StrictModel):
    type: _TypeName
    hidden: Annotated[int, Field(ge=1, le=16_384)] = 128
    top: Annotated[float, Field(gt=0, le=1)] = 1
    patch_weight: float = 0


class _Experts(_PatchHead):
    likeness_axes: Annotated[int, Field(ge=1, le=1024)] = 1
    whole_face: Annotated[float, Field(ge=0, le=1)] = 0
    train_probes: bool = False


class _ClassificationHead(StrictModel):
    type: _TypeName
    normalize: bool = False


class _CustomHead(StrictModel):
    """A user-defined head. It may have any arguments that cannot name a further module, a path or a URL."""

    model_config = ConfigDict(extra='allow')
    __pydantic_extra__: dict[_Identifier, _Numbers | _Identifier | list[_Identifier] | _LayerConfig]
    type: _TypeName


def _get_head_tag(head: Any) -> str:
    name = str(head.get('type') if isinstance(head, dict) else getattr(head, 'type', '')).removeprefix('mmram.')
    return f'[{name}]' if f'mmram.{name}' in ALLOWED_MODULE_TYPES['head'] else '[custom]'


class _Normalization(StrictModel):
    mean: _ChannelMeans
    std: Annotated[list[Annotated[float, Field(ge=1e-3, le=1e3)]], Field(min_length=3, max_length=3)]


class Architecture(VersionedDocument):
    """RAE's arguments, without the decoder."""

    ERROR_HINT: ClassVar[str] = 'Copy or export the model again, or score it with its config and `mmram test`.'

    backbone: BackboneConfig
    head: Annotated[
        Annotated[_PatchHead, Tag('[PatchHead]')]
        | Annotated[_Experts, Tag('[Experts]')]
        | Annotated[_ClassificationHead, Tag('[ClassificationHead]')]
        | Annotated[_CustomHead, Tag('[custom]')],
        Discriminator(_get_head_tag),
    ]
    img_size: InputSize
    data_preprocessor: _Normalization

    def get_arguments(self, part: Literal['backbone', 'head', 'data_preprocessor']) -> dict[str, Any]:
        """Return the arguments that the file gives for ``part``, without the defaults of this schema."""
        return getattr(self, part).model_dump(exclude_unset=True)

    @property
    def is_builtin(self) -> bool:
        """Whether the backbone and the head are in `ALLOWED_MODULE_TYPES`, so that no user code affects the scores."""
        return all(
            {name, f'mmram.{name}', f'mmpretrain.{name}'} & ALLOWED_MODULE_TYPES[role]
            for role, name in (('backbone', self.backbone.type), ('head', self.head.type))
        )


class TrackingThresholds(StrictModel):
    """The cosine similarities above which the tracker takes faces for one person's.

    The defaults were tuned to the identity embedding of `general` in release 0.4. They are part of the stored format.
    """

    same_person: _Similarity = 0.43  # between the mean embeddings of two tracks, across a cut
    gallery_penalty: Annotated[float, Field(ge=0, le=1)] = 0.015  # added to it, times ln(people in the gallery)
    same_position: _Similarity = 0.58  # between the embeddings of two nearby faces in consecutive sampled frames
    same_shot: _Similarity = 0.3  # the similarity of their appearance descriptors, above which...
    shot_weight: Annotated[float, Field(ge=0, le=2)] = 0.45  # ...this fraction of the excess lowers same_position
    descriptor_nearby: _Similarity = 0.5  # without embeddings: between the descriptors of two nearby faces
    descriptor_anywhere: _Similarity = 0.8  # without embeddings: between the mean descriptors of two tracks


class InferenceSettings(StrictModel):
    """What changes a model's scores besides its weights and its architecture."""

    margin: Margin
    antialias: bool = False  # see `CropRule`
    flip_images: bool = False  # a still image's logits are averaged with those of its mirror image
    tracking: TrackingThresholds = Field(default_factory=TrackingThresholds)


class ModelDescription(VersionedDocument, InferenceSettings):
    """The content of mmram.json, which a checkpoint holds in its ``meta``."""

    LATEST_VERSION: ClassVar[int] = 3
    ERROR_HINT: ClassVar[str] = 'Copy or export the model again.'
    migrate_fields = staticmethod(migrate_description)

    version: Annotated[int, Field(ge=1, le=LATEST_VERSION)]
    model: dict[str, JsonValue] | None  # an `Architecture`; None for a classifier that is not RAE
    output_names: list[_Identifier] = Field(default=['altered'], min_length=1, max_length=16)  # one for each logit
    detector: Literal['retinaface', 'hog']
    trained_on: list[str]  # the content hashes of the training clips; empty where an export omits them

    def get_inference_settings(self) -> dict[str, Any]:
        """Return the `InferenceSettings` that differ from their defaults. Formats 1 and 2 have only ``margin``."""
        defaults = InferenceSettings(margin=self.margin).model_dump(exclude={'margin'})
        settings = self.model_dump(include=set(InferenceSettings.model_fields))
        return {name: value for name, value in settings.items() if value != defaults.get(name)}

    def compute_identity(self, weights_sha256: str) -> str:
        """Return the SHA-256 of the weights' hash, the architecture and the inference settings.

        Settings at their defaults are omitted, so that a later format's new setting changes no stored identity.
        """
        fields = {'weights_sha256': weights_sha256, 'model': self.model} | self.get_inference_settings()
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any], origin: object) -> Self | None:
        """Return the checkpoint's description, or None if it has none. ``origin`` names it in errors."""
        text = checkpoint['meta'].get(CHECKPOINT_KEY)
        return None if text is None else cls.parse(text, f'The description in {origin}')

    def parse_architecture(self, origin: object) -> Architecture:
        """Return the validated ``model``. Validation is deferred, since a config may build any type."""
        if self.model is None:
            raise InputError(f'{origin} holds a classifier that is not RAE. Score it with its config and `mmram test`.')
        return Architecture.parse(json.dumps(self.model), f'The model of {origin}')
