"""Naive baselines: an unoptimized implementation of the paper."""

from pathlib import Path

import av
import cv2
import numpy as np
import torch
from torch import Tensor

from mmram.datasets.transforms.augmenter import Augmenter
from mmram.datasets.transforms.shared_augmentation import SHARED_AUGMENTATIONS
from mmram.datasets.transforms.texture import TEXTURE_AUGMENTATIONS
from mmram.engine.acceleration import use_explicit_attention
from mmram.face_detection.geometry import Face, resize_square
from mmram.media.frames import TEST_FRAME_COUNT, get_uniform_indices
from mmram.models import RAE, DisturbanceMasks
from mmram.models.losses import compute_patch_mask, compute_recovery_loss, patchify


def decode_all_frames(path: Path) -> None:
    """Decode every frame of a video on one thread, and convert its test frames."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count, requested_indices = (
            1,
            set(get_uniform_indices(stream.frames, TEST_FRAME_COUNT)),
        )
        for index, frame in enumerate(container.decode(stream)):
            if index in requested_indices:
                frame.to_ndarray(format='rgb24', threads=1)


class BaselinePairGenerator:
    """Generates a real and a texture-disturbed view, with a full-size mask deformation and float arithmetic."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.texture, self.shared = Augmenter(TEXTURE_AUGMENTATIONS), Augmenter(SHARED_AUGMENTATIONS)
        self.elastic = Augmenter([dict(type='ElasticTransform', alpha=50, sigma=7, p=1)])

    def __call__(self, face: Face, rng: np.random.Generator) -> list[np.ndarray]:
        hull = cv2.convexHull(np.asarray(face.landmarks, np.int32))
        mask = cv2.fillConvexPoly(np.zeros(face.image.shape[:2], np.float32), hull, 1)
        mask = cv2.GaussianBlur(self.elastic(rng, image=mask)['image'], (15, 15), 0)[..., None]
        disturbed = (mask * self.texture(rng, image=face.image)['image'] + (1 - mask) * face.image).astype(np.uint8)
        views = self.shared(rng, image=face.image, disturbed=disturbed, target=face.image)
        return [resize_square(view, self.size) / np.float32(255) for view in views.values()]


class BaselineTrainStep:
    """A training step in eager mode, with explicit attention, the decoder on all rows, and per-tensor SAM."""

    def __init__(self, model: RAE, rho: float, dtype: torch.dtype) -> None:
        use_explicit_attention(model)
        self.model, self.rho, self.dtype = model, rho, dtype
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.SGD(self.weights, lr=8e-4, momentum=0.9)

    def __call__(self, data: dict[str, Tensor]) -> None:
        batch = self.model.data_preprocessor(data)
        self._backward(**batch)
        if self.rho:
            gradients = {weight: weight.grad for weight in self.weights if weight.grad is not None}
            norm = torch.stack([gradient.norm() for gradient in gradients.values()]).norm()
            saved_weights = {weight: weight.data.clone() for weight in gradients}
            for weight, gradient in gradients.items():
                weight.data.add_(gradient * (self.rho / (norm + 1e-12)))
            self._backward(**batch)
            for weight, saved_weight in saved_weights.items():
                weight.data.copy_(saved_weight)
        self.optimizer.step()

    def _backward(self, inputs: Tensor, labels: Tensor, disturbed: Tensor, targets: Tensor, masks: Tensor) -> None:
        model = self.model
        self.optimizer.zero_grad()
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            pooled, maps = model.backbone(inputs)
            loss = model.parse_losses(model.head.loss(pooled, maps, labels, DisturbanceMasks(disturbed, masks)))[0]
            if model.neck is not None and model.recovery_head is not None:
                size = model.recovery_head.patch_size
                masked = compute_patch_mask(
                    masks.new_zeros(len(inputs), *masks.shape[1:]).index_copy(0, disturbed, masks), size
                )
                target = patchify(inputs.index_copy(0, disturbed, targets), size)
                loss = loss + model.alpha * compute_recovery_loss(
                    model.recovery_head(model.neck(maps), masked), target, masked
                )
        loss.backward()
