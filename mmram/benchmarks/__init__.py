"""Lists the clips of a downloaded dataset. Readers neither decode nor extract any file."""

from mmram.benchmarks import readers  # noqa: F401  (registers the layouts)
from mmram.benchmarks.layouts import LAYOUTS, read_layout, register_layout
from mmram.benchmarks.listing import FAKE, REAL, Clip, LayoutError, Listing, Request
from mmram.benchmarks.protocols import ClassCounts, get_expected_counts

__all__ = [
    'FAKE',
    'LAYOUTS',
    'REAL',
    'ClassCounts',
    'Clip',
    'LayoutError',
    'Listing',
    'Request',
    'get_expected_counts',
    'read_layout',
    'register_layout',
]
