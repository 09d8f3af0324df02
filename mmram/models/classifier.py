"""The inference model that every engine runs: an encoder and a head, from faces to scores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmram.models.backbones.base_encoder import Encoder
from mmram.models.data_preprocessor import FaceDataPreprocessor
from mmram.models.heads.head_output import to_head_output

_SALIENCY_SIGMA = 1 / 28  # of the Gaussian blur, as a fraction of the image size


def build_encoder(backbone_class: type | None, config: dict[str, Any], img_size: int) -> Encoder:
    """Build ``backbone_class`` if it is an `Encoder`, and otherwise wrap the mmpretrain backbone of ``config``."""
    config = config | {'img_size': img_size}
    if backbone_class is not None and issubclass(backbone_class, Encoder):
        return backbone_class(**{key: value for key, value in config.items() if key != 'type'})
    from mmram.models.backbones.mmpretrain_encoder import MMPretrainEncoder

    return MMPretrainEncoder(**config)


@torch.no_grad()
def infer_feature_channels(encoder: Encoder, img_size: int) -> tuple[list[int], list[Tensor]]:
    """Return the channel counts of the pooled vector and of each map, and the maps of a blank image."""
    was_training = encoder.training
    pooled, maps = encoder.eval()(torch.zeros(1, 3, img_size, img_size))
    encoder.train(was_training)
    return [x.shape[-1] for x in (pooled, *maps)], maps


class Classifier(nn.Module):
    """Scores (B, size, size, 3) uint8 RGB faces. Its state dict has the same keys as that of RAE without a decoder."""

    def __init__(self, backbone: Encoder, head: nn.Module, data_preprocessor: FaceDataPreprocessor) -> None:
        super().__init__()
        self.backbone, self.head, self.data_preprocessor = backbone, head, data_preprocessor

    def forward(self, faces: Tensor) -> dict[str, Tensor]:
        """Return the (B,) ``scores`` and the fields of the `HeadOutput` that the head gives, by name."""
        output = to_head_output(self.head(*self.backbone(self._preprocess(faces))))
        fields = {name: tensor for name, tensor in output._asdict().items() if tensor is not None}
        return {'scores': output.logits.amax(dim=1).sigmoid()} | fields

    def extract_features(self, faces: Tensor) -> Tensor:
        """Return the backbone's (B, C) pooled vectors."""
        return self.backbone(self._preprocess(faces))[0]

    def compute_saliency(self, faces: Tensor, output_index: int = 0) -> Tensor:
        """Return (B, H, W) maps from 0 to 1: the smoothed magnitude of one logit's gradient at each pixel."""
        from torchvision.transforms.functional import gaussian_blur

        with torch.enable_grad():
            inputs = self._preprocess(faces).requires_grad_()
            logits = to_head_output(self.head(*self.backbone(inputs))).logits
            [gradient] = torch.autograd.grad(logits[:, output_index].sum(), inputs)
        sigma = _SALIENCY_SIGMA * inputs.shape[3]
        saliency = gaussian_blur(gradient.square().sum(dim=1), 2 * round(3 * sigma) + 1, sigma).sqrt()
        return F.normalize(saliency.flatten(1), p=torch.inf, eps=1e-20).view_as(saliency)

    def _preprocess(self, faces: Tensor) -> Tensor:
        return self.data_preprocessor.normalize(faces.permute(0, 3, 1, 2).float())
