"""The training dataset: pairs of a real view and a fake view."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from mmengine.dataset import Compose
from torch.utils.data import Dataset

from mmram.benchmarks.listing import CLASSES, FAKE, REAL
from mmram.datasets.face_pool import FacePool, normalize_weights
from mmram.datasets.pair_pool import PairPool, equalize_face_sizes, open_labeled_pool, sample_fake_face
from mmram.errors import InputError
from mmram.face_detection.geometry import CROP_MARGIN, Face, crop_face, get_equivalent_size, resize_square
from mmram.registry import DATASETS
from mmram.store import Selection, StoreConfig, open_stores

TEXTURE, STRUCTURE, DEEPFAKE, GENERATED = 'texture', 'structure', 'deepfake', 'generated'
UNDISTURBED_VIEW_TYPES = (DEEPFAKE, GENERATED, 'generated_video')  # their fake view is read from a store
_MAX_ATTEMPTS = 20


class SampleSpec(NamedTuple):
    """Everything that determines a sample, so that it is the same in any worker and after a resume."""

    source_index: int
    view_type: str  # of the fake view
    seed: tuple[int, ...]


@DATASETS.register_module()
class DisturbedFaces(Dataset):
    """Pairs of a real and a fake view. Only the largest face of each frame is used.

    A sample holds the (size, size, 3) RGB images ``real``, ``disturbed`` and ``target``, and the (size, size) ``mask``.
    For a real deepfake or a generated face, ``deepfake`` or ``generated`` replaces the last three.

    Args:
        stores: The face stores to disturb. Each is sampled in proportion to its ``weight``, by default its size.
        pipeline: Face Disturbance and the shared augmentation.
        changes: Argument overrides for steps of the pipeline, by the name of their type. None removes a step.
        size: The width and height to which the views are resized last. `InputSizeHook` sets it to the model's.
        split: 'train' or 'val'. Clips without a split belong to both, and test clips to neither.
        kinds: The view types that integer indices cycle through, as in validation. In training, the sampler chooses.
        generated: Stores of generated portraits: the donors, and the fakes of the view type 'generated'.
        pairs: For 'deepfake', 'generated' or 'generated_video', the groups of a `PairPool`. Fakes of that view type
            are then paired with the real faces of their own group, instead of those of ``stores``.
        antialias: Resize by area or bicubically, instead of bilinearly.
    """

    def __init__(
        self,
        stores: StoreConfig | Sequence[StoreConfig],
        pipeline: Sequence[dict | Callable],
        size: int = 224,
        split: str = 'train',
        changes: Mapping[str, Mapping[str, Any] | None] | None = None,
        kinds: Sequence[str] = (TEXTURE, STRUCTURE),
        generated: StoreConfig | Sequence[StoreConfig] = (),
        pairs: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
        antialias: bool = False,
    ) -> None:
        if split not in ('train', 'val'):
            raise InputError(f"Faces are disturbed from the split 'train' or 'val', not {split!r}.")
        if unknown := set(pairs or ()) - set(UNDISTURBED_VIEW_TYPES):
            raise InputError(f'pairs has the key {min(unknown)!r}. Choose from {", ".join(UNDISTURBED_VIEW_TYPES)}.')
        self.pipeline = Compose(_override_steps(pipeline, changes or {}))
        self.size, self.antialias, self.kinds, self.stores = size, antialias, kinds, open_stores(stores)
        self._split = split
        self._usable = Selection(splits=('', split), outcome='ok', largest=True)
        self.sources = FacePool(self.stores, replace(self._usable, label=REAL, with_landmarks=True))
        self.deepfakes: FacePool | None = None
        self.generated = self.donors = None
        if generated:
            self.generated = open_labeled_pool(generated, fakes := replace(self._usable, label=FAKE))
            self.donors = open_labeled_pool(generated, replace(fakes, with_landmarks=True))
        self.pair_pools = {view_type: PairPool(groups, self._usable) for view_type, groups in (pairs or {}).items()}
        if not self.sources:
            self.check_stores()
        self.store_weights = normalize_weights(stores, self.sources.face_counts)
        self.metainfo = {'classes': CLASSES}

    def enable_deepfakes(self) -> None:
        """Make the fake clips of ``stores`` available to the view type 'deepfake'."""
        self.deepfakes = FacePool(self.stores, replace(self._usable, label=FAKE))
        if not self.deepfakes:
            raise InputError('This config trains on deepfakes too, and its stores have none. Prepare without --label.')

    def check_stores(self) -> None:
        """Raise `InputError` if a store has neither a face to disturb nor an enabled deepfake."""
        for index, store in enumerate(self.stores):
            if not (self.sources.face_counts[index] or (self.deepfakes and self.deepfakes.face_counts[index])):
                raise InputError(
                    f'{store.path} has no face to disturb (left out: {self._describe_exclusions(index)}). '
                    f'Prepare real faces with --split {self._split}.'
                )

    def get_content_hashes(self) -> set[str]:
        """Return the content hashes of the clips that training reads."""
        selection = self._usable if self.deepfakes else replace(self._usable, label=REAL)
        return set().union(
            *(store.get_content_hashes(selection) for store in self.stores),
            *(store.get_content_hashes(self._usable) for store in (self.generated.stores if self.generated else ())),
            *(pool.get_content_hashes() for pool in self.pair_pools.values()),
        )

    def describe_stores(self) -> list[str]:
        """Return a line for each store with the counts of used and excluded data."""
        lines = []
        for index, store in enumerate(self.stores):
            deepfakes = f' and {self.deepfakes.face_counts[index]} deepfake faces' if self.deepfakes else ''
            used = f'{self.sources.face_counts[index]} source faces{deepfakes}'
            lines.append(f'{store.path}: {used}; left out: {self._describe_exclusions(index)}.')
        return lines

    def sample_examples(self, count: int, kinds: Iterable[str], seed: int = 0) -> list[dict[str, np.ndarray]]:
        """Return ``count`` samples for visualization: evenly spaced faces, cycling through the view types."""
        source_indices = np.linspace(0, len(self), count, endpoint=False).astype(int).tolist()
        specs = zip(source_indices, cycle(dict.fromkeys(kinds)), strict=False)
        return [self[SampleSpec(*spec, (seed, index))] for index, spec in enumerate(specs)]

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, spec: SampleSpec | int) -> dict[str, np.ndarray]:
        """Return one sample. An integer index always gives the same views, which validation needs."""
        if not isinstance(spec, SampleSpec):
            spec = SampleSpec(spec, self.kinds[spec % len(self.kinds)], (spec,))
        rng = np.random.default_rng(spec.seed)
        if pool := self.pair_pools.get(spec.view_type):
            return self._augment_pair(*pool.sample_pair(rng), spec.view_type, rng)
        face = self.sources[spec.source_index]
        if spec.view_type == DEEPFAKE and self.deepfakes:
            faces = {'real': face, DEEPFAKE: self.deepfakes[int(rng.integers(len(self.deepfakes)))]}
            return {name: self._run_pipeline(face, None, rng)['real'] for name, face in faces.items()}
        if spec.view_type == GENERATED and self.generated:
            return self._augment_pair(face, sample_fake_face(self.generated, rng), GENERATED, rng)
        if spec.view_type in UNDISTURBED_VIEW_TYPES:
            raise InputError(f"The view type {spec.view_type!r} needs fake faces. Name them in the dataset's `pairs`.")
        for _ in range(_MAX_ATTEMPTS):
            views = self._run_pipeline(face, spec.view_type, rng)
            if 'disturbed' not in views:
                raise InputError(f'The pipeline has no transform that makes {spec.view_type!r} views. Add one.')
            # An unchanged image is never labeled fake: the same face is disturbed again.
            if views['mask'].any() and not np.array_equal(views['disturbed'], views['target']):
                return views
        raise InputError(
            f'No disturbance changes {self.sources.describe_face(spec.source_index)}. Remove that blank image.'
        )

    def _augment_pair(self, real: Face, fake: Face, view_type: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return both views with the same random parameters, so that no augmentation leaks the label."""
        if view_type != DEEPFAKE:  # a deepfake has the resolution of its dataset's real clips already
            real, fake = equalize_face_sizes([real, fake], rng)
        if real.landmarks is None or fake.landmarks is None:  # a step that needs them must skip both faces
            real, fake = real._replace(landmarks=None), fake._replace(landmarks=None)
        faces, seed = {'real': real, DEEPFAKE if view_type == DEEPFAKE else GENERATED: fake}, list(rng.bytes(8))
        return {
            name: self._run_pipeline(face, None, np.random.default_rng(seed))['real'] for name, face in faces.items()
        }

    def _run_pipeline(self, face: Face, view_type: str | None, rng: np.random.Generator) -> dict[str, np.ndarray]:
        results: dict[str, Any] = self.pipeline(
            dict(
                img=face.image,
                box=face.box,
                landmarks=face.landmarks,
                side=get_equivalent_size(crop_face(face, CROP_MARGIN).image),
                kind=view_type,
                rng=rng,
                sources=self.sources,
                donors=self.donors,
            )
        )
        if 'mask' in results:
            results['mask'] = _convert_mask_to_uint8(results['mask'])
        views = {'real': resize_square(results['img'], self.size, self.antialias)}
        for key in results.keys() & {'disturbed', 'target', 'mask'}:
            is_real_view = results[key] is results['img']
            views[key] = views['real'] if is_real_view else resize_square(results[key], self.size, self.antialias)
        return views

    def _describe_exclusions(self, store_index: int) -> str:
        store, real, splits = self.stores[store_index], Selection(label=REAL), self._usable.splits
        used_fake_count = store.count_clips(replace(self._usable, label=FAKE)) if self.deepfakes else 0
        counts = {
            'fake clips': store.count_clips(Selection(label=FAKE)) - used_fake_count,
            'real clips of other splits': store.count_clips(real) - store.count_clips(replace(real, splits=splits)),
            'faceless or unreadable clips': store.count_clips(real) - store.count_clips(replace(real, outcome='ok')),
            'faces without trustworthy landmarks': (
                len(store.get_face_keys(replace(self._usable, label=REAL))) - self.sources.face_counts[store_index]
            ),
        }
        return ', '.join(f'{count} {category}' for category, count in counts.items() if count) or 'nothing'


def _convert_mask_to_uint8(mask: np.ndarray) -> np.ndarray:
    """Return a mask from 0 to 255. A custom disturbance may return booleans, or values from 0 to 1."""
    return (np.asarray(mask, np.float32) * (255 if mask.max() <= 1 else 1)).round().clip(0, 255).astype(np.uint8)


def _override_steps(pipeline: Sequence[Any], changes: Mapping[str, Mapping[str, Any] | None]) -> list[Any]:
    names = [str(step.get('type')).rpartition('.')[2] if isinstance(step, Mapping) else None for step in pipeline]
    if unknown := changes.keys() - set(names):
        raise InputError(f'The pipeline has no step {min(unknown)} to change. It has {", ".join(filter(None, names))}.')
    return [
        {**step, **change} if change else step
        for name, step in zip(names, pipeline, strict=True)
        if (change := changes.get(name or '', {})) is not None
    ]
