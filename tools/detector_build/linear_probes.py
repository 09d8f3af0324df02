"""Fitting the linear probes and the identity embedding of an `Experts` head to a trained backbone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, cycle
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from tqdm import tqdm

from mmram.datasets import DisturbedFaces, SampleSpec
from mmram.models.classifier import Classifier
from mmram.models.heads.experts import Experts, LinearProbe
from mmram.utils.device import get_autocast_dtype

_BATCH_SIZE = 8
_GRAYSCALE_INTERVAL = 8  # with grayscale faces among its samples, the embedding learns to ignore color


class Features(NamedTuple):
    probe_inputs: Tensor  # (N, C)
    mean_tokens: Tensor  # (N, D), the input of the identity embedding
    altered_logits: Tensor  # (N,)


@dataclass(frozen=True)
class ProbeFitter:
    """Fits ``head``, which is that of ``model``. ``build_dataset`` takes the ``changes`` of a `DisturbedFaces`.

    A *view config* has the view types ``kinds``, a ``pair_count``, and optionally ``changes`` to the pipeline.
    """

    model: Classifier
    head: Experts
    build_dataset: Callable[[Mapping[str, Any]], DisturbedFaces]

    def fit_probe(self, probe: LinearProbe, terms: Sequence[Mapping[str, Any]]) -> None:
        """Set ``probe`` to a weighted sum of logistic regressions between real and fake views.

        Args:
            terms: Each has the view configs ``views``, the inverse regularization strength ``c``, its ``weight`` in
                the sum, and optionally a ``shift`` of the sum.
        """
        for term in terms:
            real, fake = (self._extract_features(images).probe_inputs for images in self._load_views(term['views']))
            weight, bias = fit_logistic_regression(real, fake, term['c'])
            probe.weight += term['weight'] * weight
            probe.bias += term['weight'] * bias + term.get('shift', 0)

    def correct_for_retouching(self, config: Mapping[str, Any]) -> None:
        """Adjust the whole-face probe so that retouched real faces score like other real faces.

        Args:
            config: The view configs ``retouched`` and ``unchanged``, the ``strength`` of the correction, and the
                other arguments of `fit_correction`.
        """
        real, fake = map(self._extract_features, self._load_views(config['unchanged']))
        retouched = self._extract_features(self._load_views(config['retouched'])[0])
        weight, bias = fit_correction(
            torch.cat([real.probe_inputs, fake.probe_inputs]),
            retouched.probe_inputs,
            float(real.altered_logits.mean() - retouched.altered_logits.mean()),
            config['target_weight'],
            config['ridge'],
        )
        scale = config['strength'] / self.head.whole_face_weight
        self.head.whole_face.weight += scale * weight
        self.head.whole_face.bias += scale * bias

    def fit_identity_embedding(self, views: Sequence[Mapping[str, Any]]) -> None:
        images = self._load_views(views)[0]
        images += [np.dstack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)] * 3) for image in images[::_GRAYSCALE_INTERVAL]]
        self.head.likeness.fit(self._extract_features(images).mean_tokens)

    def _load_views(self, configs: Sequence[Mapping[str, Any]]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the real views and the fake views of the view configs."""
        samples = []
        for config in configs:
            dataset, count = self.build_dataset(config.get('changes', {})), config['pair_count']
            sources = dataset.sources
            probabilities = sources.get_face_probabilities(dataset.store_weights)
            source_indices = np.random.default_rng(count).choice(len(sources), count, p=probabilities).tolist()
            specs = zip(source_indices, cycle(config['kinds']), strict=False)
            samples += [dataset[SampleSpec(*spec, (count, index))] for index, spec in enumerate(specs)]
        fake_keys = ('disturbed', 'deepfake', 'generated')
        fake_views = [sample[key] for sample in samples for key in fake_keys if key in sample]
        return [sample['real'] for sample in samples], fake_views

    @torch.no_grad()
    def _extract_features(self, images: Iterable[np.ndarray]) -> Features:
        """Return the features of (size, size, 3) images. It converts the backbone to the CPU's fastest dtype."""
        backbone, batches = self.model.backbone.to(dtype := get_autocast_dtype('cpu')), []
        for batch in batched(tqdm(images, 'features', leave=False, disable=None), _BATCH_SIZE, strict=False):
            inputs = self.model.data_preprocessor.normalize(torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2))
            pooled, maps = backbone(inputs.to(dtype))
            pooled, maps = pooled.float(), [feature_map.float() for feature_map in maps]
            probe_inputs = LinearProbe.build_inputs(pooled, maps).mean(dim=(1, 2))
            batches.append((probe_inputs, maps[-1].mean(dim=(1, 2)), self.head(pooled, maps).logits[:, 0]))
        return Features(*map(torch.cat, zip(*batches, strict=True)))


def fit_logistic_regression(real: Tensor, fake: Tensor, c: float) -> tuple[Tensor, Tensor]:
    """Return the (C,) weight and the bias for raw features, of a regression on standardized (N, C) features."""
    features = torch.cat([real, fake])
    mean, scale = features.mean(dim=0), 1 / (features.std(dim=0) + 1e-6)
    labels = np.arange(len(features)) >= len(real)
    regression = LogisticRegression(alpha=1 / c, max_iter=300).fit((features - mean) * scale, labels)
    weight = torch.from_numpy(regression.coef_[0]).float() * scale
    return weight, float(regression.intercept_[0]) - weight @ mean


def fit_correction(
    unchanged: Tensor, targeted: Tensor, offset: float, target_weight: float, ridge: float
) -> tuple[Tensor, Tensor]:
    """Return the (C,) weight and the bias of a ridge regression to ``offset`` on ``targeted`` and 0 on ``unchanged``.

    Both are (N, C) features. The mean squared error on ``targeted`` has the weight ``target_weight``.
    """
    mean, scale = unchanged.mean(dim=0), 1 / (unchanged.std(dim=0) + 1e-6)
    unchanged, targeted = (unchanged - mean) * scale, (targeted - mean) * scale
    gram = unchanged.T @ unchanged / len(unchanged) + target_weight * targeted.T @ targeted / len(targeted)
    weight = scale * torch.linalg.solve(gram + ridge * torch.eye(len(gram)), target_weight * offset * targeted.mean(0))
    return weight, -weight @ mean
