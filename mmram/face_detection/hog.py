"""dlib's HOG detector, which needs no model file."""

import cv2
import dlib
import numpy as np

from mmram.face_detection.geometry import Detection
from mmram.utils.parallel import ForkSafeLock

_MAX_IMAGE_SIZE = 1280
# RetinaFace's box as left, top, right and bottom, relative to the centre and width of HOG's square.
_BOX_OFFSETS = np.array([-0.46, -0.68, 0.46, 0.54])


class HogDetector:
    def __init__(self) -> None:
        self._detector, self._lock = dlib.get_frontal_face_detector(), ForkSafeLock()

    def __call__(self, image: np.ndarray) -> list[Detection]:
        """Return the faces in an (H, W, 3) RGB image, with boxes in RetinaFace's proportions."""
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        scale = min(_MAX_IMAGE_SIZE / max(grey.shape), 1)
        if min(grey.shape) * scale < 1:
            return []
        if scale < 1:
            grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        with self._lock:  # dlib's detector stores the image's features, so it is not thread-safe
            squares = self._detector(grey, 0)
        boxes = [
            np.tile([square.dcenter().x, square.dcenter().y], 2) + _BOX_OFFSETS * square.width() for square in squares
        ]
        return [Detection((box / scale).astype(np.float32)) for box in boxes]
