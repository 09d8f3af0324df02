"""Loading a saved model through mmengine. The model index names a shipped detector's weights 'mmram://NAME'."""

from typing import Any

from mmengine.runner import CheckpointLoader

from mmram.detectors.description import CHECKPOINT_KEY
from mmram.detectors.loading import open_saved_model

_SCHEME = 'mmram://'


@CheckpointLoader.register_scheme(prefixes=_SCHEME)
def load_as_checkpoint(filename: str, map_location: Any = None) -> dict[str, Any]:
    """Return the model as an mmengine checkpoint, with its LoRA adapters unmerged."""
    saved_model = open_saved_model(filename.removeprefix(_SCHEME))
    meta = {CHECKPOINT_KEY: saved_model.description.model_dump_json()}
    return {'state_dict': saved_model.build_classifier(merge_lora=False).state_dict(), 'meta': meta}
