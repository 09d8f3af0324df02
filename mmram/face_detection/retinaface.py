"""Detecting faces with RetinaFace: through ONNX Runtime on the CPU, and through torch on a GPU."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from mmram.face_detection import model_files
from mmram.face_detection.geometry import (
    IOU_THRESHOLD,
    Detection,
    Face,
    compute_intersection_area,
    compute_iou,
    get_box_area,
    limit_face_size,
    rotate_face,
)
from mmram.face_detection.retinaface_weights import COARSE_TEMPLATE, FINE_TEMPLATE, WEIGHT_PREFIX, read_weights
from mmram.utils.device import use_float32_inference
from mmram.utils.onnx_cache import open_cached_session

CONFIDENCE_THRESHOLD = 0.8
# A larger frame's longer edge is downscaled to the first size: at full resolution, detection is slower and fails on
# close-ups. The other sizes are used if no face reaches `_MIN_RELIABLE_SIZE`, as in a crowd or a wide shot.
DETECTION_SIZES = (640, 1280, 2560)
_MIN_RELIABLE_SIZE = 32
# The network detects faces from about 24 pixels. So below the threshold, a tiled pass searches for those from 48.
_TILING_SCALE_THRESHOLD, _TILE_SCALE, _TILE_SIZE = 0.5, 0.55, 1280
_MIN_LOGIT = math.log(CONFIDENCE_THRESHOLD / (1 - CONFIDENCE_THRESHOLD))
# A face is tested in four orientations at this size, and is rotated if its logit increases by the margin.
_ROTATION_TILE_SIZE, _ROTATION_MARGIN = 96, 1
_FINE, _MID, _COARSE = (8, (16, 32)), (16, (64, 128)), (32, (256, 512))  # each pyramid level's stride and anchor sizes
# The middle level's anchor size, and the minimum size at which faces of half the area are still detected.
_HINTED_FACE_SIZE, _MIN_HINTED_FACE_SIZE = 64, 54
_SKIP_FINE_LEVEL_SIZE = 80  # the finest level's faces stay under 56 pixels, which is half the area of this
# Maps images to the outputs of the middle, coarse and fine levels. The last is computed only on request.
_Pyramid = Callable[[np.ndarray], Iterator[np.ndarray]]


class RetinaFace:
    """A thread-safe detector. Without ``detect_secondary_faces``, it may miss faces under half the largest area."""

    def __init__(self, device: str = 'cpu', detect_secondary_faces: bool = True) -> None:
        weights = model_files.RETINAFACE.fetch(
            'Or use --detector hog, which needs no file and finds fewer small or turned faces.'
        )
        self._pyramid = _build_onnx_pyramid(weights) if device == 'cpu' else build_torch_pyramid(weights, device)
        self._detect_secondary_faces = detect_secondary_faces

    def __call__(self, image: np.ndarray) -> list[Detection]:
        """Return the faces in an (H, W, 3) RGB image."""
        faces: list[Detection] = []
        for max_size in DETECTION_SIZES:
            scale = min(max_size / max(image.shape[:2]), 1)
            faces = self._detect(image, scale) or faces
            if scale > 2 / 3 or _has_face_of_size(faces, _MIN_RELIABLE_SIZE / scale):
                break
        return (
            faces + self._detect_small_faces(image, faces, scale)
            if self._detect_secondary_faces and scale < _TILING_SCALE_THRESHOLD
            else faces
        )

    def detect_at_size(self, image: np.ndarray, face_size: float) -> list[Detection]:
        """Return the faces of about ``face_size`` pixels or more, from one downscaled pass.

        The list is empty if there is none, or if the pass would be no faster than a regular one.
        """
        if (scale := _HINTED_FACE_SIZE / face_size) >= min(DETECTION_SIZES[0] / max(image.shape[:2]), 1):
            return []
        faces = self._detect(image, scale, include_fine_level=False)
        return faces if _has_face_of_size(faces, _MIN_HINTED_FACE_SIZE / scale) else []

    def rotate_upright(self, face: Face) -> tuple[Face, int]:
        """Return the face in its most confident orientation, with its box there, and the number of quarter turns."""
        thumbnail, tiles = (
            limit_face_size(face, _ROTATION_TILE_SIZE),
            np.zeros((2 * _ROTATION_TILE_SIZE, 2 * _ROTATION_TILE_SIZE, 3), np.uint8),
        )
        views, corners = (
            [rotate_face(thumbnail, quarter_turns) for quarter_turns in range(4)],
            _ROTATION_TILE_SIZE * np.indices((2, 2)).reshape(2, 4).T,
        )
        for view, (left, top) in zip(views, corners, strict=True):
            tiles[top : top + view.image.shape[0], left : left + view.image.shape[1]] = view.image
        logits, boxes = np.array([_MIN_LOGIT + _ROTATION_MARGIN, 0, 0, 0]), {}
        for detection in self._detect(tiles, 1):
            for quarter_turns, (view, corner) in enumerate(zip(views, corners, strict=True)):
                if compute_iou(box := detection.box - np.tile(corner, 2), view.box) > IOU_THRESHOLD:
                    logits[quarter_turns], boxes[quarter_turns] = (
                        detection.logit + _ROTATION_MARGIN * (not quarter_turns),
                        box,
                    )
        if not (quarter_turns := int(logits.argmax())):
            return face, 0
        scale = max(face.image.shape[:2]) / max(thumbnail.image.shape[:2])
        return Face(
            rotate_face(face, quarter_turns).image, (boxes[quarter_turns] * scale).astype(np.float32)
        ), quarter_turns

    def _detect_small_faces(self, image: np.ndarray, faces: list[Detection], scale: float) -> list[Detection]:
        """Return the faces that were too small for the pass at ``scale``, but are large enough to classify.

        The image is processed in tiles to bound the memory.
        """
        candidates: list[Detection] = []
        max_face_size = 1.5 * _MIN_RELIABLE_SIZE / scale
        stride = round(_TILE_SIZE / _TILE_SCALE)
        tile_size = stride + round(2 * max_face_size)
        for top, left in product(
            *(range(0, max(length - tile_size + stride, 1), stride) for length in image.shape[:2])
        ):
            corner, tile = np.array([left, top], np.float32), image[top : top + tile_size, left : left + tile_size]
            candidates += [
                Detection(box + np.tile(corner, 2), np.asarray(keypoints) + corner, logit)
                for box, keypoints, logit in self._detect(tile, _TILE_SCALE)
                if get_box_area(box) < max_face_size**2
            ]
        kept = faces.copy()
        for detection in sorted(
            candidates, key=lambda detection: -get_box_area(detection.box)
        ):  # largest first, since a tile's edge can cut a face
            if not any(
                compute_intersection_area(detection.box, other.box) > get_box_area(detection.box) / 2
                for other in kept
                if get_box_area(other.box) < 4 * max_face_size**2
            ):
                kept.append(detection)
        return kept[len(faces) :]

    def _detect(self, image: np.ndarray, scale: float, include_fine_level: bool = True) -> list[Detection]:
        size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
        resized = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR if scale > 1 / 4 else cv2.INTER_AREA)
        maps, scale_factors = self._pyramid(resized[None]), np.divide(image.shape[1::-1], size)
        levels = [_decode_level(next(maps)[0], *_MID), _decode_level(next(maps)[0], *_COARSE)]
        if not include_fine_level:
            return _apply_nms(levels, scale_factors)
        if not self._detect_secondary_faces and _has_face_of_size(
            faces := _apply_nms(levels, scale_factors), _SKIP_FINE_LEVEL_SIZE / scale
        ):
            return faces
        return _apply_nms([_decode_level(next(maps)[0], *_FINE), *levels], scale_factors)


def _has_face_of_size(faces: list[Detection], min_size: float) -> bool:
    return any(get_box_area(face.box) >= min_size**2 for face in faces)


def _build_onnx_pyramid(weights: Path) -> _Pyramid:
    def build_graph(template_path: Path, output_path: Path) -> None:
        from mmram.utils.onnx_templates import fill_template

        named_weights = ((WEIGHT_PREFIX + name, array) for name, array in read_weights(weights).items())
        fill_template(template_path, named_weights, output_path)

    coarse_session = open_cached_session(COARSE_TEMPLATE.stem, partial(build_graph, COARSE_TEMPLATE))
    fine_session = open_cached_session(FINE_TEMPLATE.stem, partial(build_graph, FINE_TEMPLATE))

    def pyramid(images: np.ndarray) -> Iterator[np.ndarray]:
        mid, coarse, stage1, above = coarse_session.run(None, {'images': images})
        yield from (mid, coarse)
        yield from fine_session.run(None, {'stage1': stage1, 'above': above})

    return pyramid


def build_torch_pyramid(weights: Path, device: str) -> _Pyramid:
    import torch

    from mmram.face_detection.retinaface_network import RetinaFaceNetwork

    network = RetinaFaceNetwork(weights, device)

    def run(step: Callable[..., list[torch.Tensor]], *inputs: torch.Tensor) -> list[torch.Tensor]:
        # One frame at a time bounds the GPU memory.
        with use_float32_inference():
            return step(*(tensor.to(device) for tensor in inputs))

    def pyramid(images: np.ndarray) -> Iterator[np.ndarray]:
        mid, coarse, *features = run(network, torch.from_numpy(images))
        yield from (maps.cpu().numpy() for maps in (mid, coarse))
        yield from (maps.cpu().numpy() for maps in run(network.forward_finest_level, *features))

    return pyramid


def _decode_level(maps: np.ndarray, stride: int, anchors: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) logits of one level's confident anchors, and their (N, 7, 2) box corners and keypoints."""
    cells = maps.reshape(*maps.shape[:2], len(anchors), 8, 2)
    logits = cells[..., 0, 1] - cells[..., 0, 0]
    y, x, anchor = confident = np.nonzero(logits > _MIN_LOGIT)
    offsets, size = cells[confident], np.array(anchors)[anchor, None, None]
    points = (np.stack([x, y], axis=1)[:, None] + 0.5) * stride + 0.1 * size * offsets
    centre, half = points[:, 1:2], size * np.exp(0.2 * offsets[:, 2:3]) / 2
    return logits[confident], np.concatenate([centre - half, centre + half, points[:, 3:]], axis=1)


def _apply_nms(levels: list[tuple[np.ndarray, np.ndarray]], scale_factors: np.ndarray) -> list[Detection]:
    logits, points = (np.concatenate(part) for part in zip(*levels, strict=True))
    points = (points * scale_factors).astype(np.float32)
    rectangles = np.column_stack([points[:, 0], points[:, 1] - points[:, 0]])
    kept = cv2.dnn.NMSBoxes(rectangles.tolist(), logits.tolist(), 0, IOU_THRESHOLD)
    return [Detection(points[i, :2].ravel(), points[i, 2:], float(logits[i])) for i in kept]
