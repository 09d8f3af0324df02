"""Linear layers with int8 weights, which export to ONNX Runtime's integer matrix product. They do not run in torch."""

from typing import Any

import torch
from torch import Tensor, nn

from mmram.detectors.quantization import quantize_weight


def quantize_linear_layers(network: nn.Module) -> None:
    """Replace each ``nn.Linear`` in place, one at a time, so that its float weights are freed before the next."""
    for name in [name for name, layer in network.named_modules() if type(layer) is nn.Linear]:
        network.set_submodule(name, Int8Linear(network.get_submodule(name)))


class Int8Linear(nn.Module):
    """Has a scale for each output channel and each token, since a transformer's outlier tokens are 100 times larger."""

    levels: Tensor
    steps: Tensor

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.bias = layer.bias
        for name, array in quantize_weight(layer.weight.detach().numpy()).items():
            self.register_buffer(name, torch.from_numpy(array))

    def forward(self, x: Tensor) -> Tensor:
        scale = _compute_absmax(x) + 1e-6
        y = _DynamicQuantizeMatMul.apply(x / scale, self.levels, self.steps) * scale
        return y if self.bias is None else y + self.bias


def _compute_absmax(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(dim=-1, keepdim=True), -rows.amin(dim=-1, keepdim=True)).clamp(min=1e-30)


class _DynamicQuantizeMatMul(torch.autograd.Function):
    """Exists only to be traced. The trace uses only the shape of what ``forward`` returns."""

    @staticmethod
    def forward(context: Any, x: Tensor, levels: Tensor, steps: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-1], len(steps))

    @staticmethod
    def symbolic(graph: Any, x: Any, levels: Any, steps: Any) -> Any:
        product = graph.op('com.microsoft::DynamicQuantizeMatMul', x, levels, steps)
        return product.setType(x.type().with_sizes([*x.type().varyingSizes()[:-1], *steps.type().sizes()]))
