"""Deepfake detection by Real Appearance Modeling, as an OpenMMLab plugin."""

from mmram.utils.cache import redirect_library_caches
from mmram.utils.environment import configure_libraries

__version__ = '0.5.0'

configure_libraries()
redirect_library_caches()
