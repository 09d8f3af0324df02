"""The Recovery Autoencoder (section 3.3 of the paper)."""

from typing import Any

import torch
from mmpretrain.models import BaseClassifier
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from mmram.errors import InputError
from mmram.face_detection.geometry import resize_square
from mmram.models.backbones.base_encoder import Encoder
from mmram.models.classifier import build_encoder, infer_feature_channels
from mmram.models.heads.cls_heads import DisturbanceMasks
from mmram.models.heads.head_output import assign_labels, get_output_names, to_class_logits
from mmram.models.losses import compute_patch_mask, patchify, unpatchify
from mmram.registry import MODELS


@MODELS.register_module()
class RAE(BaseClassifier):
    """Classifies faces as real or fake, and in training also recovers the disturbed ones.

    The sizes of the heads and the neck are inferred from the backbone, so another backbone needs no other change.

    Args:
        backbone: A ``mmram.TimmEncoder``, or any mmpretrain backbone.
        head: The classification head.
        neck: Fuses the backbone's maps for the recovery head.
        recovery_head: The decoder. Without it, the model is a plain classifier.
        alpha: The weight of the recovery loss.
        img_size: The input size in pixels.
        data_preprocessor: ``mean`` and ``std``, for a backbone whose weights do not record them.
    """

    def __init__(
        self,
        backbone: dict,
        head: dict,
        neck: dict | None = None,
        recovery_head: dict | None = None,
        alpha: float = 0.1,
        img_size: int = 224,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        backbone_class = MODELS.get(backbone['type']) if isinstance(backbone['type'], str) else backbone['type']
        encoder = build_encoder(backbone_class, backbone, img_size)
        super().__init__(init_cfg, _get_preprocessor_config(encoder, data_preprocessor or {}))
        self.backbone, self.alpha, self.img_size = encoder, alpha, img_size
        channels, maps = infer_feature_channels(encoder, img_size)
        self.head = MODELS.build(head, default_args={'in_channels': channels})
        self.neck: Any = None
        self.recovery_head: Any = None
        if recovery_head is not None:
            self._build_decoder(neck, recovery_head, maps)

    def _build_decoder(self, neck: dict | None, recovery_head: dict, maps: list[Tensor]) -> None:
        if neck is None:
            raise InputError('The recovery head needs a neck, such as mmram.MultiLayerTokenFusion.')
        self.neck = MODELS.build(neck, default_args={'in_channels': [x.shape[-1] for x in maps]})
        _, grid, _, width = self.neck(maps).shape
        if self.img_size % grid:
            raise InputError(f'{grid} patches do not tile {self.img_size} pixels. Choose another model.img_size.')
        sizes = {'width': width, 'grid': grid, 'patch_size': self.img_size // grid}
        self.recovery_head = MODELS.build(recovery_head, default_args=sizes)

    def forward(
        self, inputs: Tensor | None = None, data_samples: Any = None, mode: str = 'tensor', **batch: Any
    ) -> Any:
        """Return (B, 2) logits, a dict of losses or B data samples, for the modes 'tensor', 'loss' and 'predict'."""
        if mode == 'loss':
            if 'labels' not in batch:
                batch['labels'] = torch.cat([sample.gt_label for sample in data_samples])
            return self.loss(inputs, **batch)
        logits = to_class_logits(self.head(*self.forward_encoder(inputs)))
        return self._pack_predictions(logits, data_samples, batch.get('labels')) if mode == 'predict' else logits

    def forward_encoder(self, inputs: Any) -> tuple[Tensor, list[Tensor]]:
        """Return the (B, C) pooled vector and the (B, h, w, C) maps of normalised (B, 3, H, W) ``inputs``."""
        if inputs.shape[2:] != (self.img_size, self.img_size):
            raise InputError(
                f"model.img_size is {self.img_size}, and the dataset's size is {inputs.shape[2]}. Match them."
            )
        return self.backbone(inputs)

    def forward_decoder(self, maps: list[Tensor], masks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, N, p * p * 3) recovered patches, and M_patch, which is True where they were disturbed."""
        masked = compute_patch_mask(masks, self.recovery_head.patch_size)
        return self.recovery_head(self.neck(maps), masked), masked

    def loss(
        self,
        inputs: Tensor | None,
        labels: Tensor,
        disturbed: Tensor | None = None,
        targets: Tensor | None = None,
        masks: Tensor | None = None,
        features: list[Tensor] | None = None,
        generated: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Return the terms of equation 7, which mmengine sums, for a batch of `collate_faces`.

        ``features``, a frozen encoder's cached pooled vector and maps, can replace ``inputs``. ``disturbed`` and
        ``generated`` hold the indices of the rows of those view types.
        """
        labels = assign_labels(labels, generated, get_output_names(self.head))
        pooled, maps = self.forward_encoder(inputs) if features is None else (features[0], features[1:])
        if disturbed is None or masks is None:
            return self.head.loss(pooled, maps, labels, None)
        losses = self.head.loss(pooled, maps, labels, DisturbanceMasks(disturbed, masks))
        if self.recovery_head is not None and targets is not None:
            recovered, masked = self.forward_decoder([x[disturbed] for x in maps], masks)
            losses['loss_rec'] = self.alpha * self.recovery_head.loss(recovered, targets, masked)
        return losses

    def extract_feat(self, inputs: Tensor) -> Tensor:
        return self.forward_encoder(inputs)[0]

    def pack_crop(self, results: dict[str, Any], antialias: bool = False) -> dict[str, Any]:
        """Resize and pack a BGR face crop. It is the pipeline that mmpretrain's inferencers use."""
        image = torch.from_numpy(resize_square(results['img'], self.img_size, antialias))
        return {'inputs': image.permute(2, 0, 1), 'data_samples': DataSample()}

    def _pack_predictions(
        self, logits: Tensor, samples: list[DataSample] | None, labels: Tensor | None
    ) -> list[DataSample]:
        if samples is None and labels is not None:
            samples = [DataSample().set_gt_label(label) for label in labels.tolist()]
        scores = logits.float().softmax(dim=1).cpu()
        return [
            (DataSample() if sample is None else sample).set_pred_score(score).set_pred_label(score.argmax(0, True))
            for sample, score in zip(samples or [None] * len(scores), scores, strict=True)
        ]

    def recover_images(self, inputs: Tensor, masks: Tensor) -> Tensor:
        """Return ``inputs`` with the decoder's pixels in the disturbed patches."""
        if self.recovery_head is None:
            raise InputError('This model has no recovery head, so it recovers nothing.')
        recovered, masked = self.forward_decoder(self.backbone(inputs)[1], masks)
        size = self.recovery_head.patch_size
        return unpatchify(torch.where(masked[..., None], recovered, patchify(inputs, size)), size)

    def get_blocks(self) -> list[nn.Module]:
        """Return the modules that are compiled separately by ``torch.compile``."""
        decoder = [] if self.recovery_head is None else [self.neck, *self.recovery_head.blocks]
        return [*self.backbone.get_blocks(), *decoder]

    def enable_grad_checkpointing(self) -> None:
        """Recompute activations in the backward pass, which gives the same update in less memory."""
        self.backbone.enable_grad_checkpointing()
        if self.recovery_head is not None:
            self.recovery_head.grad_checkpointing = True

    def get_layer_depths(self) -> dict[nn.Parameter, int]:
        """Return, for each backbone parameter, its distance in blocks from the heads."""
        blocks = self.backbone.get_blocks()
        depths = {
            parameter: len(blocks) - index for index, block in enumerate(blocks) for parameter in block.parameters()
        }
        depth = len(blocks) + 1
        for parameter in self.backbone.parameters():
            depth = depths.setdefault(parameter, depth)
        return depths


def _get_preprocessor_config(encoder: Encoder, overrides: dict) -> dict:
    normalization = {**(encoder.normalization or {}), **overrides}
    if not {'mean', 'std'} <= normalization.keys():
        raise InputError(
            'This backbone does not record its input normalisation. Copy the mean and std of its mmpretrain '
            'config into model.data_preprocessor=dict(mean=[...], std=[...]).'
        )
    return {'type': 'mmram.FaceDataPreprocessor', **normalization}
