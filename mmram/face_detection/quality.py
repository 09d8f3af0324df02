"""Estimates the blur of a face."""

import cv2
import numpy as np

from mmram.face_detection.geometry import Face, crop_face, get_box_area

_ANALYSIS_SIZE, _REBLUR_SIGMA = 128, 2.0
# The upper face and the hair around it, which stays sharp where a swap is blurred. Captions and insets cover the rest.
_MARGINS = np.array([0.12, 0.12, 0.12, -0.48])
_EDGE_PERCENTILE = 85  # gradients above it count as edges


def estimate_blur(face: Face) -> float:
    """Return the width of the face's edges, as a Gaussian sigma divided by the face's size.

    Blurring an edge of width s by a further r divides its gradient by sqrt(1 + r² / s²), regardless of contrast.
    """
    upper_face, scale = crop_face(face, _MARGINS).image, _ANALYSIS_SIZE / get_box_area(face.box) ** 0.5
    grey = cv2.cvtColor(upper_face if min(upper_face.shape[:2]) * scale >= 1 else face.image, cv2.COLOR_RGB2GRAY)
    size = [max(round(length * scale), 1) for length in grey.shape[::-1]]
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC).astype(np.float32)
    gradients, blurred_gradients = (
        _compute_gradient_magnitude(grey),
        _compute_gradient_magnitude(cv2.GaussianBlur(grey, (0, 0), _REBLUR_SIGMA)),
    )
    edges = gradients >= np.percentile(gradients, _EDGE_PERCENTILE)
    gradient_ratio = float(np.median(gradients[edges] / (blurred_gradients[edges] + 1e-3)))
    return _REBLUR_SIGMA / max(gradient_ratio**2 - 1, 0.01) ** 0.5 / _ANALYSIS_SIZE


def _compute_gradient_magnitude(image: np.ndarray) -> np.ndarray:
    # The last bits of cv2.magnitude depend on buffer alignment, so its result would vary between runs.
    return np.hypot(cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1))
