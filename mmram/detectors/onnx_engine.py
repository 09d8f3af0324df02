"""Scoring with ONNX Runtime on the CPU, which needs no torch once the model is converted."""

import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mmram import __version__
from mmram.detectors.runtime_export import open_runtime_graph
from mmram.detectors.saved_model import SavedModel
from mmram.detectors.scorer import BatchScores, Scorer
from mmram.utils.onnx_cache import open_cached_session

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def build_graph(saved_model: SavedModel, int8: bool, output_path: Path) -> None:
    """Write the model's graph: from its template if it has one, and otherwise through torch."""
    if int8 and saved_model.shipped and saved_model.graph_template.exists():
        from mmram.detectors.shipped_graph import build_shipped_graph

        build_shipped_graph(saved_model, output_path)
    else:
        from mmram.detectors.onnx_export import convert_to_onnx

        convert_to_onnx(saved_model, output_path, int8)


def _open_converted_graph(saved_model: SavedModel, int8: bool) -> InferenceSession:
    def write_graph(output_path: Path) -> None:
        print('Converting the model for this CPU. Later runs start at once.', file=sys.stderr)
        build_graph(saved_model, int8, output_path)

    precision = 'int8' if int8 else 'float32'
    return open_cached_session(f'{saved_model.hashes.identity[:32]}-{__version__}-{precision}', write_graph)


class OnnxScorer(Scorer):
    """Runs the graph of a saved model. The torch model is built only to convert it, or for a saliency map."""

    # Each face runs alone. In a batch, int8's activation scales would make its score depend on the other faces.
    batch_size = 1

    def __init__(self, saved_model: SavedModel, int8: bool) -> None:
        self.crop_rule, self.engine = saved_model.crop_rule, 'int8' if int8 else 'float32'
        if saved_model.is_runtime_export:
            self._session, self._build_classifier = open_runtime_graph(saved_model), None
        else:
            self._session = _open_converted_graph(saved_model, int8)
            self._build_classifier = cache(saved_model.build_classifier)
        self._output_names = [output.name for output in self._session.get_outputs()]

    def __call__(self, faces: np.ndarray) -> BatchScores:
        outputs = [self._session.run(None, {'faces': face[None]}) for face in faces]
        return BatchScores.from_outputs(
            dict(zip(self._output_names, map(np.concatenate, zip(*outputs, strict=True)), strict=True))
        )

    def compute_heatmaps(self, faces: np.ndarray, output_index: int = 0) -> np.ndarray | None:
        if 'patch_logits' in self._output_names or self._build_classifier is None:
            return super().compute_heatmaps(faces, output_index)
        from mmram.detectors.torch_engine import TorchScorer

        return TorchScorer(self._build_classifier(), self.crop_rule, 'cpu').compute_heatmaps(faces, output_index)
