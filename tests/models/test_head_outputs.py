"""The output contract of heads, and labels per output."""

import numpy as np
import pytest
import torch
from torch import nn

from mmram.detectors import CropRule
from mmram.detectors.torch_engine import TorchScorer
from mmram.models import RAE, HeadOutput, PatchHead
from mmram.models.classifier import Classifier
from mmram.models.heads.head_output import IGNORE_LABEL, assign_labels

BACKBONE = dict(type='mmram.TimmEncoder', model_name='test_vit', pretrained=False, depth=3, tune='none')
LABELS = torch.tensor([1, 1, 0, 0])
GENERATED_ROWS = torch.tensor([1])


def build_model(**head):
    torch.manual_seed(0)
    return RAE(BACKBONE, head, img_size=32)


def compute_gradients(model, inputs, **batch):
    model.zero_grad()
    sum(model.loss(inputs, LABELS, **batch).values()).backward()
    return {name: weight.grad.clone() for name, weight in model.head.named_parameters()}


def test_each_fake_row_labels_only_its_own_output():
    labels = assign_labels(LABELS, GENERATED_ROWS, ['altered', 'generated'])
    assert labels.tolist() == [[1, IGNORE_LABEL], [IGNORE_LABEL, 1], [0, 0], [0, 0]]
    assert assign_labels(LABELS, GENERATED_ROWS, ['altered']).tolist() == LABELS.tolist()


@pytest.mark.parametrize(('row', 'expected'), [(0, {'altered', 'whole_face'}), (1, {'generated'})])
def test_a_fake_row_trains_only_its_own_output(row, expected):
    model, inputs = build_model(type='mmram.Experts', whole_face=0.3, train_probes=True), torch.randn(4, 3, 32, 32)
    before = compute_gradients(model, inputs, generated=GENERATED_ROWS)
    inputs[row] = torch.randn(3, 32, 32)
    after = compute_gradients(model, inputs, generated=GENERATED_ROWS)
    assert {name.split('.')[0] for name in before if not before[name].equal(after[name])} == expected


def test_a_batch_without_generated_faces_does_not_train_that_output():
    gradients = compute_gradients(build_model(type='mmram.Experts', train_probes=True), torch.randn(4, 3, 32, 32))
    assert not gradients['generated.weight'].any() and not gradients['generated.bias'].any()


def test_probes_are_trained_only_on_request_and_keep_their_stored_names():
    fitted, trained = (build_model(type='mmram.Experts', train_probes=flag).head for flag in (False, True))
    assert all(name.startswith('altered.') for name, _ in fitted.named_parameters())
    assert fitted.state_dict().keys() == trained.state_dict().keys()


class TwoOutputHead(nn.Module):
    output_names = ('altered', 'generated')

    def __init__(self, in_channels):
        super().__init__()

    def forward(self, pooled, maps):
        return HeadOutput(pooled[:, :2], maps[-1][..., :2].permute(0, 3, 1, 2), pooled)


class CornerPatchHead(PatchHead):
    def pool(self, logits):
        return torch.stack([-logits[:, 0, 0], logits[:, 0, 0]], dim=1)


def score_faces(head_type):
    model = build_model(type=head_type)
    scorer = TorchScorer(Classifier(model.backbone, model.head, model.data_preprocessor).eval(), CropRule(32), 'cpu')
    return scorer(np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8))


def test_any_head_can_give_several_outputs_patch_logits_and_an_embedding():
    scores = score_faces(TwoOutputHead)
    assert scores.patch_logits.shape == (3, 2, 2, 2) and scores.logits.tolist() == scores.embeddings[:, :2].tolist()
    assert scores.scores == pytest.approx(1 / (1 + np.exp(-scores.logits.max(axis=1))))


def test_a_patch_head_subclass_can_override_pool():
    scores = score_faces(CornerPatchHead)
    assert scores.logits[:, 0] == pytest.approx(2 * scores.patch_logits[:, 0, 0, 0])
