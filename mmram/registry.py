"""Child registries of mmengine. They import modules on demand, so ``type='mmram.RAE'`` works from any scope."""

from mmengine import registry as root
from mmengine.registry import Registry

from mmram.utils import compat

compat.apply_patches()


def _create_child_registry(parent: Registry, *locations: str) -> Registry:
    return Registry(parent.name, parent=parent, scope='mmram', locations=list(locations))


DATASETS = _create_child_registry(root.DATASETS, 'mmram.datasets')
DATA_SAMPLERS = _create_child_registry(root.DATA_SAMPLERS, 'mmram.datasets')
FUNCTIONS = _create_child_registry(root.FUNCTIONS, 'mmram.datasets')
TRANSFORMS = _create_child_registry(root.TRANSFORMS, 'mmram.datasets.transforms')
MODELS = _create_child_registry(
    root.MODELS,
    'mmram.models.rae',
    'mmram.models.data_preprocessor',
    'mmram.models.backbones.timm_encoder',
    'mmram.models.necks.token_fusion',
    'mmram.models.heads.cls_heads',
    'mmram.models.heads.experts',
    'mmram.models.heads.recovery_head',
    'mmram.detectors.checkpoint_loader',
)
METRICS = _create_child_registry(root.METRICS, 'mmram.engine')
HOOKS = _create_child_registry(root.HOOKS, 'mmram.engine')
LOOPS = _create_child_registry(root.LOOPS, 'mmram.engine')
OPTIM_WRAPPERS = _create_child_registry(root.OPTIM_WRAPPERS, 'mmram.engine')
OPTIM_WRAPPER_CONSTRUCTORS = _create_child_registry(root.OPTIM_WRAPPER_CONSTRUCTORS, 'mmram.engine')
RUNNERS = _create_child_registry(root.RUNNERS, 'mmram.engine')
