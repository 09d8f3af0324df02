"""Converting the torch model to an ONNX graph, in float32 or with int8 matrix products."""

from pathlib import Path

import torch
from torch import Tensor, nn

from mmram.detectors.int8 import quantize_linear_layers
from mmram.detectors.saved_model import TEMPLATE_PATTERN, SavedModel
from mmram.errors import ConversionError, get_first_line
from mmram.models.classifier import Classifier
from mmram.utils.fileio import atomic_write
from mmram.utils.onnx_cache import export_graph
from mmram.utils.onnx_templates import strip_weights


def convert_to_onnx(saved_model: SavedModel, path: Path, int8: bool, fold_constants: bool = True) -> None:
    """Write a graph with a batch size of 1, whose outputs have the names that `Classifier.forward` gives them."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, torch's threads spin between the many small operations
    try:
        model, size = saved_model.build_classifier(), saved_model.crop_rule.size
        if int8:
            quantize_linear_layers(model.backbone)
        output_names = list(model(torch.zeros(1, size, size, 3, dtype=torch.uint8)))
        _export_classifier(model, size, path, output_names, {}, fold_constants)
    finally:
        torch.set_num_threads(thread_count)


def write_graph_template(saved_model: SavedModel) -> None:
    """Write a shipped detector's int8 graph without its weights, and delete the templates of earlier weights."""
    with atomic_write(saved_model.graph_template) as temporary_path:
        convert_to_onnx(saved_model, temporary_path, int8=True, fold_constants=False)
        temporary_path.write_bytes(strip_weights(temporary_path, ('backbone.', 'head.')))
    delete_stale_templates(saved_model)


def delete_stale_templates(saved_model: SavedModel) -> None:
    for path in set(saved_model.weights_path.parent.glob(TEMPLATE_PATTERN)) - {saved_model.graph_template}:
        path.unlink()


def export_score_graph(model: Classifier, size: int, path: Path) -> None:
    """Write a float32 graph from ``faces`` to ``scores`` with a dynamic batch size, for other programs."""
    _export_classifier(_ScoresOnly(model), size, path, ['scores'], {'faces': {0: 'batch'}, 'scores': {0: 'batch'}})


def _export_classifier(
    model: nn.Module, size: int, path: Path, output_names: list[str], dynamic_axes: dict, fold_constants: bool = True
) -> None:
    faces = torch.zeros(1 + bool(dynamic_axes), size, size, 3, dtype=torch.uint8)
    try:
        export_graph(model, {'faces': faces}, path, output_names, dynamic_axes, fold_constants)
    except RuntimeError as error:
        raise ConversionError(f'This model cannot be converted to ONNX ({get_first_line(error):.200}).') from None


class _ScoresOnly(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, faces: Tensor) -> Tensor:
        return self.model(faces)['scores']
