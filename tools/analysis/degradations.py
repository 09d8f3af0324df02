"""Measures video AUC as the test faces are degraded."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mmram.datasets.transforms.augmenter import Augmenter
from mmram.datasets.transforms.compression import compress_h264
from mmram.detectors import Scorer
from mmram.errors import InputError
from mmram.evaluation import summarize
from mmram.evaluation.store_scores import build_score_rows
from mmram.evaluation.tables import Table
from mmram.inference.tracking.stored_faces import Degradation, score_store
from mmram.store import Selection, StoreConfig, open_stores
from mmram.utils.csv_io import write_csv_rows
from mmram.visualization.plots import escape_mathtext, save_figure

H264 = 'H.264 (CRF)'
_H264_MOTION = np.array([0.7, 0.4])  # in pixels per frame. A static frame would be coded as a still image
# Each applies to the face's crop at its own resolution, before it is resized for the model.
DEGRADATION_LEVELS = {
    'JPEG quality': (90, 70, 50, 30, 10),
    'Blur (sigma in pixels)': (0.5, 1, 1.5, 2, 3),
    'Downscaling (factor)': (1.5, 2, 3, 4, 6),
    'Noise (sigma in levels)': (2, 5, 10, 15, 25),
    H264: (23, 28, 32, 36, 40),  # from FaceForensics++'s c23 to its c40
}


class SweepPoint(NamedTuple):
    dataset: str
    degradation: str
    level: float  # 0 for the faces as they are
    video_auc: float
    low: float
    high: float
    model: str


def build_degradation(name: str, level: float) -> Degradation:
    """Return a function that applies the degradation ``name`` to a crop, seeded by its face key."""
    if name == H264:
        return lambda image, _: compress_h264(image, int(level), _H264_MOTION)
    value_range = (level, level)
    transforms = (
        dict(type='ImageCompression', quality_range=value_range),
        dict(type='GaussianBlur', sigma_limit=value_range),
        dict(type='Downscale', scale_range=(1 / level,) * 2, interpolation_pair=dict(downscale=3, upscale=1)),  # area
        dict(type='GaussNoise', std_range=(level / 255,) * 2),
    )
    augment = Augmenter([transforms[list(DEGRADATION_LEVELS).index(name)] | {'p': 1}])
    return lambda image, key: augment(np.random.default_rng(key), image=image)['image']


def run_robustness_sweep(scorers: Mapping[str, Scorer], stores: Sequence[StoreConfig], output_directory: Path) -> Table:
    """Write robustness.csv, .png and .pdf in ``output_directory``, and return the table of video AUCs."""
    for store in (face_stores := open_stores(stores)):
        if not (store.count_clips(Selection(label=0)) and store.count_clips(Selection(label=1))):
            raise InputError(f'An AUC needs real and fake clips, and {store.path} has one class.')
    output_directory.mkdir(parents=True, exist_ok=True)
    points: list[SweepPoint] = []
    rows = []
    for name, level in [
        ('None', 0),
        *((name, level) for name, levels in DEGRADATION_LEVELS.items() for level in levels),
    ]:
        degrade = build_degradation(name, level) if level else None
        row_points = []
        for model, scorer in scorers.items():
            scores = [score_store(scorer, store, degrade=degrade) for store in face_stores]
            for dataset, summary in summarize(build_score_rows(face_stores, scores)).items():
                low, high = summary['video_auc_interval'] or [summary['video_auc']] * 2
                row_points.append(SweepPoint(dataset, name, level, summary['video_auc'], low, high, model))
        points += row_points
        cells = [f'{point.video_auc:.1f} ({point.low:.1f}, {point.high:.1f})' for point in row_points]
        rows.append([name, f'{level:g}' if level else '', *cells])
    columns = [f'{point.model}, {point.dataset}' if len(scorers) > 1 else point.dataset for point in row_points]
    write_csv_rows(output_directory / 'robustness.csv', SweepPoint._fields, points)
    for extension in ('png', 'pdf'):
        save_figure(plot_robustness_sweep(points), output_directory / f'robustness.{extension}')
    return Table(
        'Video AUC in percent, with 95% intervals', [['Degradation', 'Level', *columns], *rows], label_column_count=1
    )


def plot_robustness_sweep(points: Sequence[SweepPoint]) -> Figure:
    """Return a figure with a panel for each degradation, and a line and its interval for each model and dataset."""
    names = list(dict.fromkeys(point.degradation for point in points if point.level))
    figure = Figure(figsize=(3.2 * len(names), 3.2), layout='constrained')
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    series = dict.fromkeys((point.model, point.dataset) for point in points)
    for axes, name in zip(panels, names, strict=True):
        for model, dataset in series:
            line = [
                point
                for point in points
                if (point.model, point.dataset) == (model, dataset) and point.degradation in (name, 'None')
            ]
            levels = [f'{point.level:g}' if point.level else 'none' for point in line]
            axes.plot(
                levels, [point.video_auc for point in line], marker='o', label=escape_mathtext(f'{model}, {dataset}')
            )
            axes.fill_between(levels, [point.low for point in line], [point.high for point in line], alpha=0.15)
        axes.set_xlabel(name)
        axes.grid(color='0.93')
    panels[0].set_ylabel('Video AUC (%)')
    figure.legend(handles=panels[0].lines, loc='outside lower center', ncols=4, frameon=False)
    return figure
