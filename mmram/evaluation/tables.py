"""Renders tables and notes as terminal text, Markdown or LaTeX. All cell content is escaped."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tabulate import tabulate

from mmram.errors import InputError
from mmram.utils.fileio import escape_control_characters

_LINE_WIDTH = 80
_MARKDOWN_SPECIAL = re.compile(r'[\\`*_\[\]<>|&~$#]')
_LATEX_SPECIAL = str.maketrans(
    {char: f'\\{char}' for char in '&%$#_{}'}
    | {char: f'{{{char}}}' for char in '[]*'}  # at the start of a row, these would be options of the \\ before it
    | {
        '\\': r'\textbackslash{}',
        '~': r'\textasciitilde{}',
        '^': r'\textasciicircum{}',
        '<': r'\textless{}',
        '>': r'\textgreater{}',
        '|': r'\textbar{}',
    }
)


class BoldCell(str):
    """A cell that is set in bold, or starred on a terminal."""


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # the header comes first
    label_column_count: int  # the left-aligned columns of names, before the right-aligned numeric ones


def render_tables(tables: Sequence[Table], notes: Sequence[str], style: str) -> str:
    """Return ``tables`` followed by ``notes``, in the ``style`` 'text', 'markdown' or 'latex'."""
    if style not in _RENDERERS:
        raise InputError(f'There is no table style {style!r}. Choose from {", ".join(_RENDERERS)}.')
    render_table, render_notes = _RENDERERS[style]
    blocks = [render_table(table) for table in tables]
    if notes:
        blocks.append(render_notes(notes))
    return '\n\n'.join('\n'.join(lines) for lines in blocks)


def _render_grid(table: Table, escape: Callable[[str], str], table_format: str, bold_template: str) -> list[str]:
    header, *body = (
        [(bold_template if isinstance(cell, BoldCell) else '%s') % escape(cell) for cell in row] for row in table.rows
    )
    alignments = ['left' if column < table.label_column_count else 'right' for column in range(len(header))]
    return tabulate(body, header, table_format, colalign=alignments, disable_numparse=True).splitlines()


def _render_text_table(table: Table) -> list[str]:
    return [escape_control_characters(table.title), *_render_grid(table, escape_control_characters, 'simple', '*%s')]


def _render_text_notes(notes: Sequence[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_LINE_WIDTH, '* ', '  ', break_long_words=False, break_on_hyphens=False)
    return [wrapper.fill(escape_control_characters(note)) for note in notes]


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r'\\\g<0>', escape_control_characters(text))


def _render_markdown_table(table: Table) -> list[str]:
    return [f'**{_escape_markdown(table.title)}**', '', *_render_grid(table, _escape_markdown, 'pipe', '**%s**')]


def _render_markdown_notes(notes: Sequence[str]) -> list[str]:
    # A note that starts like a list item would become a list of its own.
    return ['- ' + re.sub(r'^\s*(\d*)([-+.)] )', r'\1\\\2', _escape_markdown(note)) for note in notes]


def _escape_latex(text: str) -> str:
    return escape_control_characters(text).translate(_LATEX_SPECIAL)


def _render_latex_table(table: Table) -> list[str]:
    grid = _render_grid(table, _escape_latex, 'latex_raw', r'\textbf{%s}')
    return [r'\begin{center}', _escape_latex(table.title) + r'\\[1ex]', *grid, r'\end{center}']


def _render_latex_notes(notes: Sequence[str]) -> list[str]:
    return [r'\begin{itemize}', *(rf'\item {_escape_latex(note)}' for note in notes), r'\end{itemize}']


_RENDERERS = {
    'text': (_render_text_table, _render_text_notes),
    'markdown': (_render_markdown_table, _render_markdown_notes),
    'latex': (_render_latex_table, _render_latex_notes),
}
