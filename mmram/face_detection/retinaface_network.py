"""RetinaFace's network on MobileNet-0.25 (Deng et al., CVPR 2020), for inference with its published weights."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmram.face_detection.retinaface_weights import (
    COARSE_TEMPLATE,
    FINE_TEMPLATE,
    WEIGHT_PREFIX,
    format_weight_name,
    read_weights,
)
from mmram.utils.fileio import atomic_write
from mmram.utils.onnx_cache import export_graph
from mmram.utils.onnx_templates import strip_weights

_BGR_MEAN = (104.0, 117.0, 123.0)
_STAGE_STRIDES = ((1, 2, 1, 2, 1), (2, 1, 1, 1, 1, 1), (2, 1))  # the stride of each depthwise-separable block
# The axes of each tensor's height and width, which are dynamic in an exported graph.
_SPATIAL_AXES = {'images': (1, 2), 'fine': (1, 2), 'mid': (1, 2), 'coarse': (1, 2), 'stage1': (2, 3), 'above': (2, 3)}
_DYNAMIC_AXES = {name: {axis: f'{name}_{axis}' for axis in axes} for name, axes in _SPATIAL_AXES.items()}


class RetinaFaceNetwork(nn.Module):
    """Maps (B, H, W, 3) uint8 RGB images to a (B, h, w, 32) map for each of three pyramid levels.

    For each of a cell's two anchors, a map holds 2 class logits, 4 box offsets and 10 keypoint offsets. The finest
    level is a third of the computation and finds only small faces, so it has a forward method of its own.
    """

    def __init__(self, path: Path, device: str = 'cpu') -> None:
        super().__init__()
        self.weights = nn.ParameterDict(
            {name: nn.Parameter(torch.from_numpy(array)) for name, array in read_weights(path).items()}
        )
        self._mean = torch.tensor(_BGR_MEAN[::-1], device=device).view(3, 1, 1)
        self.requires_grad_(False).to(device)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the maps of the middle and the coarse level, and the two inputs of `forward_finest_level`."""
        stage1, stage2, stage3 = self._run_backbone(images.permute(0, 3, 1, 2).float() - self._mean)
        coarse = self._convolve('fpn.output3.0', stage3)
        mid = self._merge_pyramid_level(2, stage2, coarse)
        return [self._predict_level(1, mid), self._predict_level(2, coarse), stage1, mid]

    def forward_finest_level(self, stage1: Tensor, above: Tensor) -> list[Tensor]:
        return [self._predict_level(0, self._merge_pyramid_level(1, stage1, above))]

    def write_graph_templates(self) -> None:
        """Rewrite the templates from which the CPU's graphs are built."""
        images = {'images': torch.zeros(1, 100, 100, 3, dtype=torch.uint8)}
        features = {'stage1': torch.zeros(1, 64, 13, 13), 'above': torch.zeros(1, 64, 7, 7)}
        for module, inputs, output_names, path in (
            (self, images, ['mid', 'coarse', 'stage1', 'above'], COARSE_TEMPLATE),
            (_FinestLevel(self), features, ['fine'], FINE_TEMPLATE),
        ):
            with atomic_write(path) as temporary_path:
                export_graph(module, inputs, temporary_path, output_names, _DYNAMIC_AXES, fold_constants=False)
                temporary_path.write_bytes(strip_weights(temporary_path, (WEIGHT_PREFIX,)))

    def _merge_pyramid_level(self, level: int, stage: Tensor, above: Tensor) -> Tensor:
        x = self._convolve(f'fpn.output{level}.0', stage)
        return self._convolve(f'fpn.merge{level}.0', x + F.interpolate(above, x.shape[2:]))

    def _predict_level(self, level: int, x: Tensor) -> Tensor:
        return self._convolve(f'head{level}', self._run_context_module(f'ssh{level + 1}', x), activate=False).permute(
            0, 2, 3, 1
        )

    def _run_backbone(self, x: Tensor) -> list[Tensor]:
        x = self._convolve('body.stage1.0.0', x, stride=2)
        stages = []
        for stage, strides in enumerate(_STAGE_STRIDES, 1):
            for block, stride in enumerate(strides, 1 if stage == 1 else 0):
                x = self._convolve(f'body.stage{stage}.{block}.0', x, stride, depthwise=True)
                x = self._convolve(f'body.stage{stage}.{block}.3', x)
            stages.append(x)
        return stages

    def _run_context_module(self, name: str, x: Tensor) -> Tensor:
        inner = self._convolve(f'{name}.conv5X5_1.0', x)
        branches = [
            self._convolve(f'{name}.conv3X3.0', x, activate=False),
            self._convolve(f'{name}.conv5X5_2.0', inner, activate=False),
            self._convolve(f'{name}.conv7x7_3.0', self._convolve(f'{name}.conv7X7_2.0', inner), activate=False),
        ]
        return torch.cat(branches, dim=1).relu()

    def _convolve(
        self, name: str, x: Tensor, stride: int = 1, activate: bool = True, depthwise: bool = False
    ) -> Tensor:
        weight, bias = (self.weights[format_weight_name(name, part)] for part in ('weight', 'bias'))
        x = F.conv2d(x, weight, bias, stride, int(weight.shape[-1]) // 2, groups=len(weight) if depthwise else 1)
        return F.leaky_relu(x, 0.1) if activate else x


class _FinestLevel(nn.Module):
    """Exposes `forward_finest_level` as ``forward``, which is the method that the exporter traces."""

    def __init__(self, network: RetinaFaceNetwork) -> None:
        super().__init__()
        self.weights, self.forward = network.weights, network.forward_finest_level
