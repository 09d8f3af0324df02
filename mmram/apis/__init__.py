"""What the commands do, as functions. Each is imported when it is first used, so scoring never loads training."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
