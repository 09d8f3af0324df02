"""Scoring with torch: in batches on a GPU, and for models with user-defined modules."""

import numpy as np
import torch

from mmram.detectors.scorer import BatchScores, Scorer
from mmram.errors import GpuMemoryError
from mmram.face_detection.geometry import CropRule
from mmram.models.classifier import Classifier
from mmram.utils.device import translate_gpu_oom, use_float32_inference


class TorchScorer(Scorer):
    def __init__(self, model: Classifier, crop_rule: CropRule, device: str) -> None:
        with translate_gpu_oom('The model does not fit. Free GPU memory, or leave out --device cuda.'):
            self.model, self.crop_rule, self.device = model.to(device), crop_rule, device

    def __call__(self, faces: np.ndarray) -> BatchScores:
        return BatchScores.from_outputs(self._run_model(faces))

    def compute_heatmaps(self, faces: np.ndarray, output_index: int = 0) -> np.ndarray | None:
        if (patch_heatmaps := super().compute_heatmaps(faces, output_index)) is not None:
            return patch_heatmaps
        with use_float32_inference(), torch.inference_mode(False):
            return self.model.compute_saliency(self._to_device(faces), output_index).cpu().numpy()

    def extract_features(self, faces: np.ndarray) -> np.ndarray:
        """Return the backbone's (B, C) pooled vectors."""
        with use_float32_inference():
            return self.model.extract_features(self._to_device(faces)).cpu().numpy().copy()

    def _run_model(self, faces: np.ndarray) -> dict[str, np.ndarray]:
        """Return the named outputs. After an out-of-memory error, this batch and all later ones are halved."""
        if len(faces) <= self.batch_size:
            try:
                with use_float32_inference():
                    return {
                        name: output.cpu().numpy().copy() for name, output in self.model(self._to_device(faces)).items()
                    }
            except GpuMemoryError:
                if len(faces) == 1:
                    raise
                self.batch_size = min(self.batch_size, (len(faces) + 1) // 2)
        first_half, second_half = map(self._run_model, np.array_split(faces, 2))
        return {name: np.concatenate([first_half[name], second_half[name]]) for name in first_half}

    def _to_device(self, faces: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(faces)).to(self.device)
