"""The contract between a head and the rest of mmram: what it returns, and which labels it is trained on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

ALTERED, GENERATED = 'altered', 'generated'
IGNORE_LABEL = -100  # the default ``ignore_index`` of torch's cross-entropy


class HeadOutput(NamedTuple):
    """What a head's ``forward`` returns. K is the number of its ``output_names``."""

    logits: Tensor  # (B, K) log-odds of fake
    patch_logits: Tensor | None = None  # (B, K, h, w), for heatmaps
    embedding: Tensor | None = None  # (B, D) unit vectors that are similar for one person's faces


def get_output_names(head: object) -> tuple[str, ...]:
    return tuple(getattr(head, 'output_names', [ALTERED]))


def to_head_output(output: HeadOutput | Tensor) -> HeadOutput:
    """Expand the short form of a head with one output, which is the (B, 2) logits of real and fake."""
    return HeadOutput(output[:, 1:] - output[:, :1]) if isinstance(output, Tensor) else output


def to_class_logits(output: HeadOutput | Tensor) -> Tensor:
    """Return the (B, 2) logits of real and fake. A face's log-odds of fake is the highest of its outputs."""
    return output if isinstance(output, Tensor) else prepend_real_logit(output.logits.amax(dim=1))


def prepend_real_logit(log_odds: Tensor) -> Tensor:
    """Convert (B,) log-odds of fake to the (B, 2) logits of real and fake."""
    return torch.stack([torch.zeros_like(log_odds), log_odds], dim=1)


def compute_output_loss(log_odds: Tensor, labels: Tensor) -> Tensor:
    """Return one output's mean cross-entropy over the rows that are not `IGNORE_LABEL`, or 0 if there are none."""
    total = F.cross_entropy(prepend_real_logit(log_odds), labels, reduction='sum')
    return total / (labels != IGNORE_LABEL).sum().clamp(min=1)


def assign_labels(labels: Tensor, generated_rows: Tensor | None, output_names: Sequence[str]) -> Tensor:
    """Return the (B, K) labels of a head's outputs, or the (B,) ``labels`` themselves if it has only one output.

    A real row is 0 for every output. A generated row is 1 for the output 'generated', and any other fake row is 1 for
    the other outputs. The remaining entries are `IGNORE_LABEL`.
    """
    if len(output_names) == 1:
        return labels
    is_generated = torch.zeros_like(labels, dtype=torch.bool)
    if generated_rows is not None and GENERATED in output_names:
        is_generated[generated_rows] = True
    columns = [
        labels.where((labels == 0) | (is_generated == (name == GENERATED)), IGNORE_LABEL) for name in output_names
    ]
    return torch.stack(columns, dim=1)
