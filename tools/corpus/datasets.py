"""Builds the suite's face stores, and removes the shortcuts that would separate their classes."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
from tqdm import tqdm

from mmram.benchmarks import FAKE, REAL, Clip, Listing, Request, read_layout
from mmram.face_detection.face_detector import FaceDetector
from mmram.face_detection.geometry import crop_face
from mmram.media.images import encode_jpeg
from mmram.media.loading import open_frame_source
from mmram.store.prepare import prepare_store
from mmram.utils.fileio import write_bytes

DATASET_NAMES = ('ffpp', 'ffpp-c40', 'dfdc-crops', 'uadfv', 'lipsync', 'stylegan2', 't2i')
_DFDC_FRAME_DIVISOR = 8  # its 1,218 clips get an eighth of the frames
_NORMALIZED_SIZE, _NORMALIZED_MARGIN = (128, 160), -0.02  # below the smallest face, inside the tightest framing


def prepare_suite(corpus: Path, stores_directory: Path, frame_count: int, clip_stride: int) -> list[Path]:
    """Return each dataset's store, building missing ones. ``clip_stride`` subsamples the three large datasets."""
    paths = []
    for name in DATASET_NAMES:
        listing = _build_listing(corpus, name, stores_directory / 'levelled')
        is_large = name in ('dfdc-crops', 'stylegan2', 't2i')
        listing = replace(listing, dataset=name, clips=listing.clips[:: clip_stride if is_large else 1])
        prepare_store(
            listing,
            stores_directory / name,
            frames=max(frame_count // _DFDC_FRAME_DIVISOR, 1) if name == 'dfdc-crops' else frame_count,
        )
        paths.append(stores_directory / name)
    return paths


def _build_listing(corpus: Path, name: str, normalized_directory: Path) -> Listing:
    if name == 'ffpp':
        return read_layout('ffpp', Request(corpus / name, split='all'))
    if name not in ('stylegan2', 't2i'):
        return replace(read_layout('folder', Request(corpus / name, split='test')), cropped=name == 'dfdc-crops')
    # t2i has no reals of its own.
    clips = [
        *_normalize_photos(corpus, name, FAKE, normalized_directory),
        *_normalize_photos(corpus, 'stylegan2', REAL, normalized_directory),
    ]
    return Listing(name, clips, cropped=True)


def _normalize_photos(corpus: Path, name: str, label: int, directory: Path) -> Iterator[Clip]:
    """Yield each photo as a face crop of one size and encoding. A photo without a face becomes an unreadable clip."""
    face_detector = FaceDetector('retinaface')
    for clip in tqdm(
        read_layout('folder', Request(corpus / name, 'test', label)).clips, name, delay=2, leave=False, disable=None
    ):
        if not (path := directory / name / clip.id).exists():
            with open_frame_source(clip.source) as photo:
                faces = face_detector(next(photo.sample_frames(1)))
            for detected_face in faces[:1]:
                face = cv2.resize(
                    crop_face(detected_face.face, _NORMALIZED_MARGIN).image,
                    _NORMALIZED_SIZE,
                    interpolation=cv2.INTER_AREA,
                )
                write_bytes(path, encode_jpeg(face))
        yield replace(clip, source=path)
