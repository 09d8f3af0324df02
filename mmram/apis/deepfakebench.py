"""An adapter that runs any mmram detector in DeepfakeBench's test runner."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmram.detectors import load_detector
from mmram.face_detection.geometry import CROP_MARGIN, Face, get_image_box


class DeepfakeBenchDetector(nn.Module):
    """An inference-only module for DeepfakeBench's ``DETECTOR`` registry.

    Args:
        config: DeepfakeBench's config, with the ``mean`` and ``std`` that its loader applies. ``mmram_model`` names the
            detector (default: the shipped one). ``mmram_margin`` is the crops' margin on each side of the face, as a
            fraction of its box.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self._scorer = load_detector(config.get('mmram_model')).scorer
        self._mean, self._std = np.array(config['mean']), np.array(config['std'])
        self._margin = config.get('mmram_margin', CROP_MARGIN)

    def forward(self, data_dict: dict[str, Any], inference: bool = False) -> dict[str, Tensor]:
        """Return (B, 2) logits as 'cls' and 'feat', and (B,) fake probabilities as 'prob'."""
        images = data_dict['image'].permute(0, 2, 3, 1).cpu().numpy() * self._std + self._mean
        images = (255 * images).round().clip(0, 255).astype(np.uint8, order='C')
        image_box = get_image_box(images[0])
        box = image_box + np.tile(image_box[2:], 2) * (1, 1, -1, -1) * self._margin / (1 + 2 * self._margin)
        scores = self._scorer(np.stack([self._scorer.crop_rule(Face(image, box)) for image in images])).scores
        fake_scores = torch.as_tensor(scores, dtype=torch.float32, device=data_dict['image'].device)
        logits = torch.stack([1 - fake_scores, fake_scores], dim=1).log()
        return {'cls': logits, 'prob': fake_scores, 'feat': logits}
