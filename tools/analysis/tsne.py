"""A t-SNE plot of a face store's features (the paper's Figure 5)."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from mmram.detectors.loading import load_detector
from mmram.detectors.torch_engine import TorchScorer
from mmram.errors import InputError
from mmram.store import FaceStore
from mmram.visualization.plots import escape_mathtext, save_figure


def save_tsne_figure(model: str, path: Path, output_path: Path, faces: int = 500, device: str | None = None) -> None:
    """Write a t-SNE plot of the pooled features of up to ``faces`` faces per method, and as many real ones."""
    store, scorer, rng = FaceStore(path), load_detector(model, device, 'torch').scorer, np.random.default_rng(0)
    if not isinstance(scorer, TorchScorer):
        raise InputError(f'{model} gives scores and no features. Name a model of mmram.')
    keys = store.get_face_keys()
    clip_groups = {clip.clip: (clip.method or 'fake') if clip.label else 'real' for clip in store.iter_clips()}
    face_groups = np.array([clip_groups[clip] for clip in keys[:, 0].tolist()])
    rows = np.concatenate(
        [rng.permutation(np.flatnonzero(face_groups == name))[:faces] for name in np.unique(face_groups)]
    )
    if len(rows) < 4:
        raise InputError(f't-SNE needs at least 4 faces, and {path} gives {len(rows)}.')
    batches = np.array_split(keys[rows], -(-len(rows) // scorer.batch_size))
    crops = (np.stack([scorer.crop_rule(store.read_face(*key)) for key in batch.tolist()]) for batch in batches)
    features = np.concatenate([scorer.extract_features(batch) for batch in crops])
    points = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=0).fit_transform(features)
    save_figure(plot_feature_scatter(points, face_groups[rows]), output_path)


def plot_feature_scatter(points: np.ndarray, groups: np.ndarray) -> Figure:
    """Return a scatter plot of (N, 2) ``points``, colored by the (N,) names in ``groups``."""
    figure = Figure(figsize=(6, 6))
    axes = figure.subplots()
    for name in sorted(set(groups.tolist()), key=lambda name: (name != 'real', name)):
        x, y = points[groups == name].T
        axes.scatter(x, y, s=8, alpha=0.7, linewidths=0, label=escape_mathtext(name))
    axes.set(xticks=[], yticks=[], title='t-SNE of the pooled features')
    axes.legend(loc='upper left', bbox_to_anchor=(1.01, 1), frameon=False, markerscale=2)
    return figure
