import pytest

from mmram.errors import InputError
from mmram.evaluation.metrics import compute_auc, compute_curve_metrics


def test_tie_counts_half():
    assert compute_auc([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]) == 87.5


def test_one_class_has_no_auc():
    with pytest.raises(InputError, match='both real and fake'):
        compute_auc([1, 1], [0.1, 0.9])


@pytest.mark.parametrize(
    ('scores', 'eer'),
    [([1, 2, 3, 4], 0), ([4, 3, 2, 1], 100), ([1, 1, 1, 1], 50), ([1, 3, 2, 4], 50), ([1, 2, 2, 3], 25)],
)
def test_equal_error_rate(scores, eer):
    assert compute_curve_metrics([0, 0, 1, 1], scores)['eer'] == pytest.approx(eer)


def test_tpr_never_exceeds_the_allowed_fpr():
    # These fakes come after 0, 1, 2, 5 and 6 of the 100 reals.
    metrics = compute_curve_metrics([0] * 100 + [1] * 5, [*range(100), 99.5, 98.5, 97.5, 94.5, 93.5])
    assert (metrics['tpr_at_1_fpr'], metrics['tpr_at_5_fpr']) == (40, 80)
    assert metrics['ap'] == pytest.approx(100 * (1 + 2 / 3 + 3 / 5 + 4 / 9 + 5 / 11) / 5)
