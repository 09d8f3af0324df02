"""The Recovery Autoencoder (RAE) and its backbones, necks and heads.

Names are imported on first use, so that inference can build a backbone and a head without importing training code.
"""

import lazy_loader

import mmram.registry  # noqa: F401  (patches mmpretrain before any submodule imports it)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
