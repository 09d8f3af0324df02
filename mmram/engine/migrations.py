"""Training state that earlier releases stored in checkpoints, converted to today's layout."""

from typing import Any

import torch


def migrate_weight_average(checkpoint: dict[str, Any], first_epoch: int) -> dict[str, Any] | None:
    """Return the state of `WeightAverageHook` from an older checkpoint, or None if it has none.

    ``first_epoch`` is the zero-based index of the first epoch that the resumed run averages.
    """
    sums, count = checkpoint.get('weight_sums', ({}, 0))  # release 0.2
    if count:
        return {'mean': {name: total / count for name, total in sums.items()}, 'count': count, 'unaveraged': {}}
    if epoch_weights := checkpoint.get('epoch_weights'):  # releases 0.3 and 0.4: the weights after each epoch
        latest = epoch_weights[max(epoch_weights)]
        averaged = [weights for epoch, weights in epoch_weights.items() if epoch >= first_epoch] or [latest]
        mean = {name: torch.stack([weights[name] for weights in averaged]).mean(dim=0) for name in latest}
        return {'mean': mean, 'count': len(averaged), 'unaveraged': latest}
    return None
