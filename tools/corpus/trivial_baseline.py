"""A baseline that uses only face size, framing and sharpness. A detector should beat it."""

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mmram.face_detection.geometry import CropRule, Face, get_image_box
from mmram.store import FaceKey, FaceStore

_FOLD_COUNT = 5


def compute_trivial_scores(store: FaceStore) -> dict[FaceKey, float]:
    """Return out-of-fold scores of a logistic regression on the store's own labels, with folds grouped by clip."""
    keys = list(map(FaceKey._make, store.get_face_keys().tolist()))
    labels = {clip.clip: clip.label for clip in store.iter_clips()}
    features, clips = [_extract_features(store.read_face(*key)) for key in keys], [key.clip for key in keys]
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight='balanced'))
    scores = cross_val_predict(
        model,
        features,
        [labels[clip] for clip in clips],
        groups=clips,
        cv=GroupKFold(_FOLD_COUNT),
        method='predict_proba',
    )
    return dict(zip(keys, scores[:, 1].tolist(), strict=True))


def _extract_features(face: Face) -> np.ndarray:
    size = face.box[2:] - face.box[:2]
    context = np.abs(get_image_box(face.image) - face.box) / np.tile(size, 2)
    sharpness = cv2.Laplacian(cv2.cvtColor(CropRule(192)(face), cv2.COLOR_RGB2GRAY), cv2.CV_32F).std()
    return np.concatenate([np.log(size), context, [np.log1p(sharpness)]])
