import pytest
from PIL import Image

from mmram.evaluation import ScoreRow, group_scores_by_dataset
from mmram.visualization.curves import plot_roc_curves, plot_score_histograms, save_curves


def make_datasets(real, fake, name='set'):
    return group_scores_by_dataset(
        ScoreRow(name, f'{label}/{index}', None, None, label, score)
        for label, scores in enumerate((real, fake))
        for index, score in enumerate(scores)
    )


def test_curve_encloses_the_auc_in_its_legend():
    (axes,) = plot_roc_curves(make_datasets([0.1, 0.6], [None, 0.9], '_mine')).axes
    assert axes.lines[-1].get_xydata().tolist() == [[0, 0], [0, 50], [50, 50], [50, 100], [100, 100]]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ['75.0  _mine']


@pytest.mark.parametrize('real', [[0.1, 0.2, 0.3], [-7.0, 0.2, 3.0]], ids=['probabilities', 'logits'])
def test_histogram_holds_each_scored_video_and_counts_the_others(real):
    (axes,) = plot_score_histograms(make_datasets(real, [1.0, None])).axes
    assert [steps.get_data().values.sum() for steps in axes.patches] == pytest.approx([100, 100])
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ['3 real', '1 fake']
    assert '1 unscored' in axes.get_legend().get_title().get_text()


def test_dataset_name_is_not_parsed_as_mathtext_or_a_path(tmp_path):
    paths = save_curves(make_datasets([0.1], [0.9], r'a/$\b_$'), tmp_path / 'plots')
    assert sorted(tmp_path.rglob('*.png')) == paths
    for path in paths:
        with Image.open(path) as image:
            image.verify()


@pytest.mark.parametrize('real', [[0.1, 0.2], [None]])
def test_one_class_gets_only_a_histogram(tmp_path, real):
    assert save_curves(make_datasets(real, []), tmp_path) == [tmp_path / 'histograms.png']
