"""Image grids of training samples."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch

from mmram.datasets import collate_faces
from mmram.models import RAE

_TITLE_HEIGHT, _GAP = 24, 2


def draw_image_grid(columns: Mapping[str, Sequence[np.ndarray]]) -> np.ndarray:
    """Return an (H, W, 3) uint8 RGB image with a titled column for each list of RGB or grayscale images."""
    column_images = []
    for title, images in columns.items():
        heading = np.full((_TITLE_HEIGHT, images[0].shape[1], 3), 255, np.uint8)
        cv2.putText(heading, title, (4, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)
        cells = [heading, *(np.dstack([image] * 3) if image.ndim == 2 else image for image in images)]
        column_images.append(
            np.vstack([np.pad(cell, ((0, _GAP), (0, _GAP), (0, 0)), constant_values=255) for cell in cells])
        )
    return np.hstack(column_images)


def draw_disturbance_panel(samples: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    """Return a grid with a row for each sample. A deepfake has no mask or target, so those cells are blank."""
    keys = [
        key for key in ('real', 'disturbed', 'deepfake', 'mask', 'target') if any(key in sample for sample in samples)
    ]
    blank = np.full_like(samples[0]['real'], 255)
    return draw_image_grid({key: [sample.get(key, blank) for sample in samples] for key in keys})


@torch.no_grad()
def draw_recovery_panel(model: RAE, samples: Sequence[dict[str, np.ndarray]]) -> np.ndarray:
    """Return a grid of disturbed faces, targets, masks and recovered faces (the paper's Figure 4)."""
    was_training = model.training
    batch = model.eval().data_preprocessor(collate_faces(samples))
    with torch.compiler.set_stance('force_eager'):  # one small batch does not justify a recompilation
        recovered = model.data_preprocessor.denormalize(
            model.recover_images(batch['inputs'][batch['disturbed']], batch['masks'])
        )
    model.train(was_training)
    columns = {key: [sample[key] for sample in samples] for key in ('disturbed', 'target', 'mask')}
    return draw_image_grid(columns | {'recovered': list(recovered.permute(0, 2, 3, 1).cpu().numpy())})
