import cv2
import numpy as np
import pytest
from helpers import load_portraits, make_portrait_frame, needs_retinaface
from torch import tensor
from torchvision.ops import box_iou

from mmram.face_detection import model_files
from mmram.face_detection.face_detector import FaceDetector
from mmram.face_detection.geometry import MAX_CROP_SIZE, Face, crop_face, crop_with_context
from mmram.face_detection.landmarks import FLIP_INDICES
from mmram.face_detection.retinaface import RetinaFace, build_torch_pyramid
from mmram.media.frames import Frame
from mmram.media.image_sources import ArraySource


@needs_retinaface
@pytest.mark.parametrize('name', ['hopper', 'collins'])
def test_the_demo_annotations_match_the_detector(name):
    portrait = load_portraits()[name]
    [detected] = FaceDetector('retinaface')(Frame(0, portrait.image), landmarks=True)
    assert detected.box == pytest.approx(portrait.box, abs=0.1)
    shift = detected.box[:2] - detected.face.box[:2]
    assert (detected.face.landmarks + shift)[:68] == pytest.approx(portrait.landmarks[:68], abs=2)


def paste_faces(name, face_width, positions, shape):
    """Return a frame with a face of ``face_width`` pixels at each position, and the centres of their landmarks."""
    face = crop_face(load_portraits()[name], 0.3)
    scale = face_width / (face.box[2] - face.box[0])
    small, frame = (
        cv2.resize(face.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
        np.full(shape, 128, np.uint8),
    )
    for x, y in positions:
        frame[y : y + small.shape[0], x : x + small.shape[1]] = small
    return frame, np.array(positions) + face.landmarks.mean(axis=0) * scale


def count_detected(centers, frame):
    boxes = np.array([detected.box for detected in FaceDetector('retinaface')(Frame(0, frame))]).reshape(-1, 1, 4)
    return int(((boxes[..., :2] < centers) & (centers < boxes[..., 2:])).all(axis=2).any(axis=0).sum())


@needs_retinaface
def test_faces_of_100_pixels_are_found_anywhere_in_1080p():
    positions = np.random.default_rng(0).integers((1700, 850), size=(10, 1, 2)).tolist()
    scenes = [paste_faces(name, 80, position, (1080, 1920, 3)) for name in load_portraits() for position in positions]
    assert sum(count_detected(centers, frame) for frame, centers in scenes) >= 19


@needs_retinaface
def test_a_crowd_is_found():
    positions = [(200 * column, 210 * row) for column in range(10) for row in range(10)]
    frame, centers = paste_faces('collins', 93, positions, (2100, 2000, 3))
    assert count_detected(centers, frame) == 100


@needs_retinaface
@pytest.mark.parametrize('face_width', [24, 80, 280], ids=['fine', 'mid', 'coarse'])
def test_torch_and_onnx_runtime_find_the_same_boxes(face_width):
    detector, (image, _) = RetinaFace(), paste_faces('collins', face_width, [(20, 10)], (630, 610, 3))
    [expected] = detector(image)
    detector._pyramid = build_torch_pyramid(model_files.RETINAFACE.fetch(), 'cpu')
    assert detector(image)[0].box == pytest.approx(expected.box, abs=0.01)


@pytest.mark.parametrize('name', ['hopper', 'collins'])
def test_hog_gives_retinafaces_proportions(name):
    detected = FaceDetector('hog')(Frame(0, load_portraits()[name].image))[0]
    assert box_iou(tensor(detected.box[None]), tensor(load_portraits()[name].box[None])) > 0.65


@needs_retinaface
def test_a_face_under_half_the_largest_area_is_secondary():
    frame = np.zeros((400, 768, 3), np.uint8)
    frame[:, :512], frame[:200, 512:] = make_portrait_frame(width=512), make_portrait_frame()
    assert [(detected.rank, detected.is_primary) for detected in FaceDetector('retinaface')(Frame(0, frame))] == [
        (0, True),
        (1, False),
    ]


@needs_retinaface
@pytest.mark.parametrize('face_widths', [(36, 40), (40, 52), (48, 66), (52, 72), (30, 110)])
def test_primary_faces_do_not_depend_on_secondary_detection(face_widths):
    frame = np.hstack([paste_faces('collins', width, [(20, 20)], (320, 320, 3))[0] for width in face_widths])
    with_secondary, primary_only = (
        FaceDetector('retinaface', detect_secondary_faces=enabled)(Frame(0, frame)) for enabled in (True, False)
    )
    assert len(with_secondary) == 2
    assert [detected.box.tolist() for detected in primary_only] == [
        detected.box.tolist() for detected in with_secondary if detected.is_primary
    ]


@needs_retinaface
@pytest.mark.parametrize('face_widths', [(160, 40), (160, 130), (160, 100), (100, 90), (50, 40)])
def test_the_size_hint_loses_no_face(face_widths):
    """In the last two cases, the faces are too small for the scale that the first frame suggests."""
    frames = [
        np.hstack([paste_faces('collins', width, [(20, 20)], (400, 320, 3))[0] for width in pair])
        for pair in [(160, 40), face_widths]
    ]
    video, with_secondary, primary_only = (
        ArraySource(np.stack(frames), 'rgb', 25),
        FaceDetector('retinaface'),
        FaceDetector('retinaface', detect_secondary_faces=False),
    )
    _, (frame, size_hint) = primary_only.attach_size_hint(video, video.sample_frames(2))
    unhinted, hinted = with_secondary(frame), with_secondary(frame, size_hint=size_hint)
    assert len(unhinted) == 2 and [detected.is_primary for detected in hinted] == [
        detected.is_primary for detected in unhinted
    ]
    assert (
        box_iou(*(tensor(np.array([detected.box for detected in faces])) for faces in (unhinted, hinted))).diag().min()
        > 0.8
    )
    assert [detected.box.tolist() for detected in primary_only(frame, size_hint=size_hint)] == [
        detected.box.tolist() for detected in hinted if detected.is_primary
    ]


@needs_retinaface
def test_the_size_hint_downscales_a_close_up():
    video = ArraySource(np.stack([paste_faces('collins', 160, [(20, 20)], (480, 640, 3))[0]] * 2), 'rgb', 25)
    face_detector, sizes = FaceDetector('retinaface', detect_secondary_faces=False), []
    pyramid = face_detector.load()._pyramid
    face_detector.load()._pyramid = lambda images: sizes.append(images.size) or pyramid(images)
    assert [
        len(face_detector(frame, size_hint=size_hint))
        for frame, size_hint in face_detector.attach_size_hint(video, video.sample_frames(2))
    ] == [1, 1]
    assert len(sizes) == 3 and max(sizes[1:]) < sizes[0] / 6


def test_mirrored_landmarks_lie_opposite():
    points = load_portraits()['hopper'].landmarks
    midpoints = (points + points[FLIP_INDICES]) / 2
    assert np.array_equal(FLIP_INDICES[FLIP_INDICES], np.arange(81))
    assert midpoints[:, 0].std() < 0.05 * np.ptp(points[:, 0])
    assert np.abs(points[:, 1] - midpoints[:, 1]).max() < 0.05 * np.ptp(points[:, 1])


def test_the_margin_is_on_each_side_and_is_never_padded():
    image = np.zeros((300, 300, 3), np.uint8)
    assert crop_face(Face(image, np.array([100.0, 50, 200, 250])), 0.15).image.shape == (260, 130, 3)
    assert crop_face(Face(image, np.array([0.0, 50, 100, 250])), 0.15).image.shape == (260, 115, 3)


def test_a_downscaled_crop_keeps_its_box_and_landmarks_aligned():
    box = np.array([500.0, 500, 1500, 1500])
    face = crop_with_context(Face(np.zeros((2000, 2000, 3), np.uint8), box, np.array([[1000.0, 1000]])))
    assert face.image.shape == (MAX_CROP_SIZE, MAX_CROP_SIZE, 3)
    assert face.box == pytest.approx([84, 84, 364, 364])
    assert face.landmarks == pytest.approx(np.array([[224, 224]]))
