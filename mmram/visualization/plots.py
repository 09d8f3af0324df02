"""Helpers that all plots share."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mmram.utils.fileio import atomic_write, escape_control_characters, escape_path


def save_figure(figure: Figure, path: Path) -> None:
    """Write ``figure`` atomically, in the format of the path's extension (default: PNG)."""
    # Publishers reject matplotlib's default Type 3 fonts.
    with atomic_write(path) as temporary_path, matplotlib.rc_context({'pdf.fonttype': 42}):
        figure.savefig(temporary_path, dpi=150, bbox_inches='tight', format=path.suffix[1:] or 'png')


def shorten_paths(paths: Sequence[str | Path]) -> list[str]:
    """Return a label for each of the distinct ``paths``, without the components and the extension that all share."""
    parts = [Path(path).parts for path in paths]
    if len({Path(path).suffix for path in paths}) == 1:
        parts = [(*Path(path).parent.parts, Path(path).stem) for path in paths]
    shared = set.intersection(*map(set, parts))
    labels = ['/'.join(part for part in components if part not in shared) or components[-1] for components in parts]
    return [*map(escape_path, labels if len(set(labels)) == len(paths) else paths)]


def escape_mathtext(text: str) -> str:
    """Return ``text`` with dollar signs escaped, since matplotlib parses text between them as mathtext."""
    return escape_control_characters(text).replace('$', r'\$')
