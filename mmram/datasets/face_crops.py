"""The test dataset: every face of several stores, cropped by one rule."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from mmengine.dataset import Compose
from torch.utils.data import Dataset

from mmram.benchmarks.listing import CLASSES, FAKE
from mmram.datasets.face_pool import FacePool
from mmram.errors import InputError
from mmram.face_detection.geometry import CONTEXT_MARGIN, CROP_MARGIN, crop_face, resize_square
from mmram.registry import DATASETS
from mmram.store import Selection, StoreConfig, open_stores


@DATASETS.register_module()
class FaceCrops(Dataset):
    """A sample holds the (size, size, 3) RGB ``img``, its ``label``, and its ``key``: store, clip, frame and rank.

    Args:
        stores: The face stores.
        size: The width and height of the images, in pixels. `InputSizeHook` sets it to the model's.
        margin: The context on each side of the face's box, as a fraction of the box.
        pipeline: Transforms of ``img`` before it is resized, such as degradations.
        antialias: Resize by area or bicubically, instead of bilinearly.
    """

    METAINFO: ClassVar = {'classes': CLASSES}

    def __init__(
        self,
        stores: StoreConfig | Sequence[StoreConfig],
        size: int = 224,
        margin: float = CROP_MARGIN,
        pipeline: Sequence[dict | Callable] = (),
        antialias: bool = False,
    ) -> None:
        if not -0.5 < margin <= CONTEXT_MARGIN:
            raise InputError(
                f'margin is {margin}, but must be above -0.5 and at most the {CONTEXT_MARGIN} that stores keep.'
            )
        self.size, self.margin, self.pipeline = size, margin, Compose(pipeline)
        self.antialias = antialias
        self.faces = FacePool(open_stores(stores), Selection())
        self._fake_clips = [
            set(store.get_face_keys(Selection(label=FAKE))[:, 0].tolist()) for store in self.faces.stores
        ]
        paths = [str(store.path) for store in self.faces.stores]
        if not self.faces:
            raise InputError(f'There is no face in {", ".join(paths)}. If its images are face crops, use --cropped.')
        # The metric reads the stores' manifests, so that it counts the clips without a face too.
        self.metainfo = self.METAINFO | {'stores': paths}

    def __len__(self) -> int:
        return len(self.faces)

    def __getitem__(self, index: int) -> dict[str, Any]:
        results = self.pipeline(
            {'img': crop_face(self.faces[index], self.margin).image, 'rng': np.random.default_rng(index)}
        )
        store, clip, *_ = key = (int(self.faces.store_indices[index]), *self.faces.keys[index].tolist())
        return {
            'key': key,
            'label': int(clip in self._fake_clips[store]),
            'img': resize_square(results['img'], self.size, self.antialias),
        }
