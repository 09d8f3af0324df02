"""Aggregates face scores into frame and video scores, metrics and tables. Names are imported lazily."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
