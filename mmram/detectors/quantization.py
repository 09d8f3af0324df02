"""The int8 weights of a linear layer, as ONNX Runtime's DynamicQuantizeMatMul reads them."""

import cv2
import numpy as np

_MAX_LEVEL = 64  # with weights of 7 bits, sums cannot overflow on CPUs without VNNI


def quantize_weight(weight: np.ndarray) -> dict[str, np.ndarray]:
    """Return the (in, out) int8 ``levels`` and the (out,) float32 ``steps`` of an (out, in) weight."""
    steps = np.maximum(weight.max(axis=1), -weight.min(axis=1)).clip(min=1e-30) / _MAX_LEVEL
    levels = weight / steps[:, None]
    # OpenCV's blocked transpose is much faster than numpy's strided copy, and a first run waits for it.
    return {'levels': cv2.transpose(levels.round(out=levels).astype(np.int8)), 'steps': steps}
