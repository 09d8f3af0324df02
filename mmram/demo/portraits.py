"""Two public-domain portraits from installed packages, and a video in which one face is swapped for the other."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import av
import cv2
import numpy as np
from matplotlib import cbook
from skimage import data

from mmram.datasets.transforms.masks import create_soft_hull_mask
from mmram.datasets.transforms.texture import blend_images
from mmram.datasets.transforms.warping import match_colors, warp_to_landmarks
from mmram.face_detection.geometry import Face
from mmram.media.frames import DEFAULT_FPS
from mmram.media.images import decode_image
from mmram.utils.fileio import atomic_write

DURATION_SECONDS, FAKE_TIME_RANGE = 8, (3, 5)  # the clip's length, and when the swapped face is visible
_FRAME_SIZE, _PORTRAIT_CROP = (680, 320), np.s_[:320, 60:400]


def load_portraits() -> dict[str, Face]:
    """Return Grace Hopper (US Navy) and Eileen Collins (NASA), with the boxes and landmarks of `mmram prepare`."""
    images = {
        'hopper': decode_image(Path(str(cbook.get_sample_data('grace_hopper.jpg', asfileobj=False))).read_bytes()),
        'collins': data.astronaut(),
    }
    annotations = json.loads(files(__package__).joinpath('portraits.json').read_text())
    return {
        name: Face(image, *(np.array(annotations[name][key], np.float32) for key in ('box', 'landmarks')))
        for name, image in images.items()
    }


def write_demo_video(path: Path) -> None:
    with atomic_write(path) as temporary_path, av.open(temporary_path, 'w') as container:
        stream = container.add_stream('libx264', DEFAULT_FPS, {'crf': '20', 'preset': 'veryfast'})
        stream.codec_context.width, stream.codec_context.height = _FRAME_SIZE
        for image in _generate_frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, 'rgb24')))
        container.mux(stream.encode(None))


def _generate_frames() -> Iterator[np.ndarray]:
    hopper, collins = load_portraits().values()
    left, swapped = collins.image[_PORTRAIT_CROP], swap_face(collins, hopper)[_PORTRAIT_CROP]
    # The right half is blank outside FAKE_TIME_RANGE. The tracker follows faces, so it would give the original face and
    # the swapped one different person numbers.
    real_frame, fake_frame = (np.hstack([left, right]) for right in (np.full_like(left, 64), swapped))
    for time in np.arange(DURATION_SECONDS * DEFAULT_FPS) / DEFAULT_FPS:
        translation = np.array([[1, 0, 6 * np.sin(time)], [0, 1, 3 * np.sin(1.7 * time)]])
        image = fake_frame if FAKE_TIME_RANGE[0] <= time < FAKE_TIME_RANGE[1] else real_frame
        yield cv2.warpAffine(image, translation, _FRAME_SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101)


def swap_face(face: Face, donor: Face) -> np.ndarray:
    """Return the (H, W, 3) RGB image of ``face`` with the face of ``donor`` blended in."""
    landmarks, donor_landmarks = np.asarray(face.landmarks), np.asarray(donor.landmarks)
    mask = create_soft_hull_mask(landmarks, face.image.shape, np.random.default_rng(0))
    warped_donor = warp_to_landmarks(
        donor.image, donor_landmarks[:68], landmarks[:68], np.array(face.image.shape[1::-1]), nonrigid_weight=1
    )
    return blend_images(match_colors(warped_donor, face.image, mask, 0.03), face.image, mask / np.float32(255))
