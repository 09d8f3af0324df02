import numpy as np
import pytest

from mmram.evaluation import ScoreRow


@pytest.fixture
def make_rows():
    """Return a factory for rows of a mediocre detector, with many ties and one to three frames per video."""

    def make(real=12, fakes=(('', 12),), protocol='', dataset='set', seed=0):
        rng = np.random.default_rng(seed)
        rows = []
        for label, method, count in [(0, '', real), *((1, *fake) for fake in fakes)]:
            for index in range(count):
                scores = rng.normal(0.4 + 0.2 * label, 0.2, 1 + index % 3).clip(0, 1).round(1).tolist()
                video = f'{label}/{method}/{index}.mp4'
                rows += [
                    ScoreRow(dataset, video, frame, 0, label, score, protocol, method)
                    for frame, score in enumerate(scores)
                ]
        return rows

    return make
