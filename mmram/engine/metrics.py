"""mmengine metrics, for any classifier whose second class is 'fake'.

Each stores one result per sample, so that mmengine can drop the samples that pad the last rank.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.evaluator import BaseMetric

from mmram.evaluation.metrics import compute_auc
from mmram.evaluation.scores import ScoreRow, write_scores
from mmram.evaluation.store_scores import build_score_rows
from mmram.evaluation.summary import summarize
from mmram.registry import METRICS
from mmram.store import FaceKey, FaceStore


def _get_fake_scores(data_samples: Sequence[dict]) -> list[float]:
    return [float(sample['pred_score'][1]) for sample in data_samples]


@METRICS.register_module()
class DeepfakeMetric(BaseMetric):
    """Computes video AUC, frame AUC and FP for each store of a ``FaceCrops`` dataset.

    Afterwards, ``rows`` holds the per-face scores and ``summaries`` all metrics.

    Args:
        out_dir: The directory for scores.csv. None writes no file.
    """

    default_prefix = ''

    def __init__(self, out_dir: str | None = None, collect_device: str = 'cpu', prefix: str | None = None) -> None:
        super().__init__(collect_device, prefix)
        self.out_dir = out_dir
        self.rows: list[ScoreRow] = []
        self.summaries: dict[str, dict[str, Any]] = {}

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        self.results.extend(zip(data_batch['keys'].tolist(), _get_fake_scores(data_samples), strict=True))

    def compute_metrics(self, results: list[tuple[list[int], float]]) -> dict[str, float]:
        stores = [FaceStore(path) for path in self.dataset_meta['stores']]
        scores: list[dict[FaceKey, float]] = [{} for _ in stores]
        for (store_index, *key), score in results:
            scores[store_index][FaceKey(*key)] = score
        self.rows = list(build_score_rows(stores, scores))
        if self.out_dir is not None:
            write_scores(Path(self.out_dir, 'scores.csv'), self.rows)
        self.summaries = summarize(self.rows)
        return {
            f'{dataset}/{key}': summary[key]
            for dataset, summary in self.summaries.items()
            for key in ('video_auc', 'frame_auc', 'fp')
            if summary[key] is not None
        }


@METRICS.register_module()
class DisturbanceMetric(BaseMetric):
    """Computes the AUC of disturbed against real views of a ``DisturbedFaces`` dataset, which needs no deepfakes."""

    default_prefix = 'disturbed'

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        scores, labels = _get_fake_scores(data_samples), data_batch['labels'].tolist()
        fake_scores, real_scores = (
            [score for score, label in zip(scores, labels, strict=True) if label == class_index]
            for class_index in (1, 0)
        )
        self.results.extend(zip(fake_scores, real_scores, strict=True))

    def compute_metrics(self, results: list[tuple[float, float]]) -> dict[str, float]:
        return {'auc': compute_auc([1, 0] * len(results), [score for pair in results for score in pair])}
