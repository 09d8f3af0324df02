"""Loading pretrained weights through timm, which converts many layouts but ignores missing tensors."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmram.errors import InputError, get_first_line, was_raised_in
from mmram.utils.compat import suppress_log_warnings

_RANDOM_INITIALIZERS = {Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}
_RANDOM_INITIALIZERS |= {Tensor.erfinv_, nn.init.trunc_normal_}  # timm's truncated normal spends its time in the first


def load_pretrained_state_dict(arguments: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Tensor]:
    """Return the pretrained weights of ``timm.create_model(**arguments)``. ``overlay`` overrides their source."""
    truncation_arguments: dict[str, Any] = {'pretrained_strict': False} if 'depth' in arguments else {}
    try:
        # For a truncated network, timm would log every block that is left out.
        with SkipRandomInit(), suppress_log_warnings() if truncation_arguments else nullcontext():
            net = timm.create_model(**arguments | truncation_arguments, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # the hub, the unpickler and timm each raise their own types
        if not was_raised_in(error, r'timm\.models\._builder\.load_pretrained'):
            raise
        raise InputError(
            f'The weights of {arguments["model_name"]} cannot be loaded ({get_first_line(error)}). '
            'Check the network and try again, or copy the hub cache of a machine that has them. '
            'In a config, model.backbone.pretrained=FILE names a local file.'
        ) from error
    state_dict = net.state_dict()
    for name in [name for name, weight in state_dict.items() if weight.isnan().any()]:
        if not name.startswith('attn_pool.'):  # a config may add that to a network which had none
            raise InputError(
                f'The pretrained weights have no {name}. Check that model.backbone.pretrained holds those of '
                f'{arguments["model_name"]}, and that model.backbone.depth does not exceed their depth.'
            )
        del state_dict[name]
    return state_dict


class SkipRandomInit(TorchFunctionMode):
    """Fills weights with NaN instead of random values, which is faster and reveals those that were not loaded."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _RANDOM_INITIALIZERS:
            return func(*args, **kwargs or {})
        weight = args[0] if args else kwargs['tensor']
        weight.data.fill_(torch.nan)
        return weight
