"""ROC curves and histograms of video scores."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from mmram.evaluation import ScoredDataset, compute_auc
from mmram.evaluation.metrics import has_both_classes
from mmram.visualization.plots import escape_mathtext, save_figure

_CLASS_COLORS = (('real', 'tab:blue'), ('fake', 'tab:orange'))
_LINE_STYLES = ('-', '--', ':', '-.')
_BIN_COUNT = 40
_MAX_COLUMNS = 3
DetectorRuns = Mapping[str, Sequence[Mapping[str, ScoredDataset]]]  # by detector, run and dataset


def save_curves(datasets: Mapping[str, ScoredDataset], directory: Path, extension: str = 'png') -> list[Path]:
    """Write the histograms and, if any set has both classes, the ROC curves. Return their paths."""
    figures = {'histograms': plot_score_histograms(datasets)}
    if two_class_datasets := {name: scored for name, scored in datasets.items() if has_both_classes(scored.labels)}:
        figures['roc'] = plot_roc_curves(two_class_datasets)
    return _save_figures(figures, directory, extension)


def save_detector_curves(detectors: DetectorRuns, directory: Path, extension: str = 'png') -> list[Path]:
    """Write the histograms and the ROC curves of detectors that were run on the same datasets. Return their paths."""
    datasets = {
        f'{name}{f", run {index}" * (len(runs) > 1)}: {dataset}': scored
        for name, runs in detectors.items()
        for index, run in enumerate(runs, 1)
        for dataset, scored in run.items()
    }
    figures = {'histograms': plot_score_histograms(datasets), 'roc': plot_detector_rocs(detectors)}
    return _save_figures(figures, directory, extension)


def _save_figures(figures: Mapping[str, Figure], directory: Path, extension: str) -> list[Path]:
    paths = [directory / f'{stem}.{extension}' for stem in figures]
    for figure, path in zip(figures.values(), paths, strict=True):
        save_figure(figure, path)
    return paths


def plot_roc_curves(datasets: Mapping[str, ScoredDataset]) -> Figure:
    """Return a figure with an ROC curve for each dataset, over the same videos as its video AUC."""
    figure = Figure(figsize=(5, 5))
    curves = {name: [scored] for name, scored in datasets.items()}
    _draw_rocs(figure.subplots(), curves, loc='upper left', bbox_to_anchor=(1.01, 1))
    return figure


def plot_detector_rocs(detectors: DetectorRuns) -> Figure:
    """Return a figure with a panel for each dataset, and in it a color for each detector and a curve for each run."""
    datasets = list(next(iter(detectors.values()))[0])
    columns, rows = min(len(datasets), _MAX_COLUMNS), math.ceil(len(datasets) / _MAX_COLUMNS)
    figure = Figure(figsize=(4.2 * columns, 4.2 * rows), layout='constrained')
    for index, dataset in enumerate(datasets, 1):
        axes = figure.add_subplot(rows, columns, index, title=escape_mathtext(dataset))
        _draw_rocs(axes, {name: [run[dataset] for run in runs] for name, runs in detectors.items()}, loc='lower right')
    return figure


def _draw_rocs(axes: Axes, curves: Mapping[str, Sequence[ScoredDataset]], **legend_options: Any) -> None:
    """Draw each name's runs in one style. The legend gives their mean video AUC."""
    axes.plot([0, 100], [0, 100], color='0.8', linewidth=1)
    for index, (name, runs) in enumerate(curves.items()):
        for scored in runs:
            fpr, tpr, _ = roc_curve(scored.labels, scored.video_scores)
            # The ten colors repeat with another line style.
            [line] = axes.plot(
                100 * fpr, 100 * tpr, color=f'C{index}', linestyle=_LINE_STYLES[index // 10 % len(_LINE_STYLES)]
            )
        line.set_label(
            f'{np.mean([compute_auc(run.labels, run.video_scores) for run in runs]):.1f}  {escape_mathtext(name)}'
        )
    axes.set(xlabel='False-positive rate (%)', ylabel='True-positive rate (%)', xlim=(-1, 101), ylim=(-1, 101))
    axes.grid(color='0.93')
    axes.legend(title='Video AUC', alignment='left', frameon=False, **legend_options)


def plot_score_histograms(datasets: Mapping[str, ScoredDataset]) -> Figure:
    """Return a figure with a histogram of video scores for each dataset."""
    columns, rows = min(len(datasets), _MAX_COLUMNS), math.ceil(len(datasets) / _MAX_COLUMNS)
    figure = Figure(figsize=(4.2 * columns, 3 * rows), layout='constrained')
    for index, (name, scored) in enumerate(datasets.items(), 1):
        _draw_histogram(figure.add_subplot(rows, columns, index), name, scored)
    return figure


def _draw_histogram(axes: Axes, name: str, scored: ScoredDataset) -> None:
    is_scored = scored.statuses == 'ok'  # imputed scores would add a false peak
    edges = np.histogram_bin_edges(
        scored.video_scores[is_scored], _BIN_COUNT, (0, 1) if scored.has_probabilities else None
    )
    for label, (class_name, color) in enumerate(_CLASS_COLORS):
        scores = scored.video_scores[is_scored & (scored.labels == label)]
        # Percentages rather than counts, since one class is often ten times the other.
        percentages = 100 * np.histogram(scores, edges)[0] / max(len(scores), 1)
        axes.stairs(percentages, edges, fill=True, alpha=0.6, color=color, label=f'{len(scores)} {class_name}')
    axes.set(xlabel='Video score', ylabel='Videos of the class (%)')
    axes.set_title(textwrap.fill(escape_mathtext(name), 45), fontsize='medium')
    axes.legend(title=None if is_scored.all() else f'{(~is_scored).sum()} unscored, not shown', frameon=False)
