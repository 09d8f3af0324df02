"""Turning a manifest and a corpus directory into face stores and calibration sources."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detector_build.manifest import FileSet, Manifest, TrainingSet
from mmram.benchmarks import FAKE, REAL, Clip, Listing
from mmram.datasets.transforms.retouch import retouch_face
from mmram.face_detection.face_detector import FaceDetector
from mmram.face_detection.geometry import CROP_MARGIN, crop_face
from mmram.media.images import encode_jpeg, encode_png
from mmram.media.loading import compute_content_hash
from mmram.store import FaceStore, Selection
from mmram.store.prepare import prepare_store
from mmram.utils.fileio import atomic_write


@dataclass(frozen=True)
class DataBuilder:
    """Writes below ``output_directory``, and reuses what an earlier run finished there."""

    manifest: Manifest
    corpus: Path
    output_directory: Path
    excluded_fold: int | None = None
    trained_hashes: Collection[str] = ()  # of the clips that a reused backbone saw, which cannot calibrate it

    def prepare_training_data(self) -> dict[str, Any]:
        """Return the arguments ``stores``, ``generated`` and ``pairs`` of `DisturbedFaces`."""
        manifest = self.manifest
        real_stores = self._prepare_stores('real', manifest.real, REAL)
        disturbed, image_partners, frame_partners = (
            [{'path': path, 'weight': manifest.real[name].weights[index]} for name, path in real_stores.items()]
            for index in range(3)
        )
        images = list(self._prepare_stores('generated', manifest.generated_images, FAKE).values())
        frames = list(self._prepare_stores('generated', manifest.generated_videos, FAKE).values())
        pairs = {
            'deepfake': list(self._prepare_deepfake_groups()),
            'generated': [{'real': image_partners, 'fake': images}],
            'generated_video': [{'real': frame_partners, 'fake': frames}],
        }
        return {'stores': disturbed, 'generated': images, 'pairs': pairs}

    def prepare_calibration_sources(self) -> Iterator[tuple[Path, FaceDetector]]:
        """Yield a directory of media for each source, with the face detector that it is scored with."""
        for index, condition in enumerate(self.manifest.calibration):
            face_detector = FaceDetector(condition.detector, cropped=condition.cropped)
            for name, file_set in condition.sources.items():
                relative_path = f'calibration/{index}/{name}'
                files = self._get_files(relative_path, file_set, self.trained_hashes)
                if not (directory := self.output_directory / relative_path).exists():
                    with atomic_write(directory) as temporary_directory:
                        temporary_directory.mkdir()
                        for file_index, path in enumerate(files):
                            (temporary_directory / f'{file_index}_{path.name}').symlink_to(path.absolute())
                yield directory, face_detector

    def _prepare_deepfake_groups(self) -> Iterator[dict[str, Any]]:
        for name, deepfakes in self.manifest.deepfakes.items():
            real, fake = (
                {name: deepfakes.model_copy(update={'paths': paths})}
                for paths in ([f'{name}/real', *deepfakes.extra_real_paths], [f'{name}/fake'])
            )
            if real_stores := self._prepare_stores('paired-real', real, REAL):
                fake_stores = self._prepare_stores('deepfakes', fake, FAKE)
                yield {'real': real_stores[name], 'fake': fake_stores[name], 'weight': deepfakes.weight}

    def _prepare_stores(self, section: str, sets: Mapping[str, TrainingSet], label: int) -> dict[str, str]:
        """Return the store path of each set that is not in the excluded fold."""
        stores = {}
        for name, training_set in sets.items():
            if self.excluded_fold is None or training_set.fold != self.excluded_fold:
                files = self._get_files(relative_path := f'{section}/{name}', training_set)
                store = self._prepare_store(relative_path, files, label, training_set.frame_count, training_set.cropped)
                stores[name] = str(store)
        return stores

    def _prepare_store(self, name: str, files: Sequence[Path], label: int, frame_count: int, cropped: bool) -> Path:
        clips = [Clip(f'{index}_{path.name}', label, path, 'train') for index, path in enumerate(files)]
        prepare_store(Listing(name, clips, cropped=cropped), store := self.output_directory / name, frames=frame_count)
        return store

    def _get_files(self, name: str, file_set: FileSet, excluded_hashes: Collection[str] = ()) -> list[Path]:
        """Return the set's files, or the images that its ``transform`` derives from them."""
        selected = file_set.select_files(self.corpus, Path(name).name)
        files = [path for path in selected if not excluded_hashes or compute_content_hash(path) not in excluded_hashes]
        if excluded_count := len(selected) - len(files):
            print(f'note: {excluded_count} files of {name} are excluded: the model was trained on them.')
        if file_set.transform is None:
            return files
        if not (directory := self.output_directory / 'derived' / name).exists():
            store = FaceStore(self._prepare_store(f'originals/{name}', files, REAL, 1, file_set.cropped))
            with atomic_write(directory) as temporary_directory:
                temporary_directory.mkdir()
                for file_name, content in _derive_images(store, file_set.transform):
                    (temporary_directory / file_name).write_bytes(content)
        return sorted(directory.iterdir())


def _derive_images(store: FaceStore, transform: str) -> Iterator[tuple[str, bytes]]:
    """Yield the file name and the encoded content of each derived image."""
    selection = Selection(largest=transform != 'split', with_landmarks=transform == 'retouch')
    for index, key in enumerate(store.get_face_keys(selection).tolist()):
        face = store.read_face(*key)
        if transform == 'retouch' and face.landmarks is not None:
            image = retouch_face(face.image, face.box, face.landmarks, np.random.default_rng(index))
            yield f'{index}.jpg', encode_jpeg(image)
        else:
            yield f'{index}.png', encode_png(crop_face(face, CROP_MARGIN).image if transform == 'crop' else face.image)
