import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mmram.detectors import CropRule
from mmram.detectors.torch_engine import TorchScorer
from mmram.models import RAE, DisturbanceMasks, FaceDataPreprocessor, PatchHead
from mmram.models.classifier import Classifier


@pytest.fixture
def head():
    return PatchHead([8, 8, 8, 8], top=1 / 4, patch_weight=3)


@pytest.fixture
def maps():
    return list(torch.randn(3, 4, 4, 4, 8))


def test_a_face_logit_is_the_mean_of_its_top_patch_logits(head, maps):
    highest = head.patch_logits(maps).flatten(1).sort().values[:, -4:]
    torch.testing.assert_close(head(None, maps).logits[:, 0], highest.mean(dim=1))


def test_a_patch_target_is_its_disturbed_fraction_and_deepfakes_have_none(head, maps):
    masks = torch.zeros(1, 32, 32, dtype=torch.uint8)
    masks[0, :8, 8:20] = 255
    patch_targets = torch.zeros(3, 4, 4)
    patch_targets[2, 0, 1], patch_targets[2, 0, 2] = 1, 0.5
    expected = F.binary_cross_entropy_with_logits(
        head.patch_logits(maps)[[0, 2, 3]], patch_targets
    )  # row 1 is a deepfake
    torch.testing.assert_close(
        head.loss(None, maps, torch.tensor([0, 1, 0, 1]), DisturbanceMasks(torch.tensor([3]), masks))['loss_patch'],
        3 * expected,
    )


@pytest.mark.parametrize('backbone', ['test_vit', 'test_convnext'])
@pytest.mark.parametrize('head_type', ['mmram.PatchHead', 'mmram.ClassificationHead'])
def test_heatmaps_work_for_either_head_on_plain_and_hierarchical_backbones(backbone, head_type):
    model = RAE(
        dict(type='mmram.TimmEncoder', model_name=backbone, pretrained=False), dict(type=head_type), img_size=64
    )
    scorer = TorchScorer(Classifier(model.backbone, model.head, model.data_preprocessor).eval(), CropRule(64), 'cpu')
    heatmaps = scorer.compute_heatmaps(torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8).numpy())
    assert heatmaps.shape == (2, 64, 64) and 0 <= heatmaps.min() < heatmaps.max() <= 1


class BrightnessEncoder(nn.Module):
    """Gives the colours of 4 x 4 patches as its map, and their maximum as its pooled vector."""

    def forward(self, images):
        patches = F.avg_pool2d(images, 16)
        return patches.amax(dim=(2, 3)), [patches.permute(0, 2, 3, 1)]


class BrightnessPatchHead(PatchHead):
    def patch_logits(self, maps):
        return maps[-1].mean(dim=3)


class BrightnessHead(nn.Module):
    def __init__(self, in_channels):
        super().__init__()

    def forward(self, pooled, maps):
        return pooled[:, :2] * torch.tensor([0, 1])


@pytest.mark.parametrize('head_type', [BrightnessPatchHead, BrightnessHead])
def test_a_heatmap_is_high_only_on_the_patch_that_decides_the_score(head_type):
    classifier = Classifier(BrightnessEncoder(), head_type([3, 3]), FaceDataPreprocessor([128] * 3, [32] * 3))
    faces = np.zeros((1, 64, 64, 3), np.uint8)
    faces[0, :16, 32:48] = 255
    [heatmap] = TorchScorer(classifier, CropRule(64), 'cpu').compute_heatmaps(faces)
    assert np.argwhere(heatmap.reshape(4, 16, 4, 16).mean(axis=(1, 3)) > 0.5).tolist() == [[0, 2]]
