import pytest

from mmram.errors import InputError
from mmram.evaluation.tables import Table, render_tables


def test_labels_align_left_and_numbers_right():
    table = Table('Title', [['Name', 'Figure'], ['longer', '1.0']], label_column_count=1)
    assert render_tables([table], ['A note.'], 'text').splitlines() == [
        'Title',
        'Name      Figure',
        '------  --------',
        'longer       1.0',
        '',
        '* A note.',
    ]
    assert '|:-------|---------:|' in render_tables([table], [], 'markdown')
    assert r'\begin{tabular}{lr}' in render_tables([table], [], 'latex')


@pytest.mark.parametrize(
    ('style', 'name', 'shown'),
    [
        ('text', 'é\n\x1b[31m', r'é\n\x1b[31m'),
        ('markdown', 'a|b_<i>[c](d)*\n', r'a\|b\_\<i\>\[c\](d)\*\\n'),
        ('latex', r'[50%] a_b & \c{$}', r'{[}50\%{]} a\_b \& \textbackslash{}c\{\$\}'),
    ],
)
def test_user_text_is_escaped_in_cells_and_notes(style, name, shown):
    assert render_tables([Table('Title', [['Name'], [name]], label_column_count=1)], [name], style).count(shown) == 2


def test_markdown_note_does_not_start_a_nested_list():
    assert render_tables([], ['1. run: note'], 'markdown') == r'- 1\. run: note'


def test_unknown_style_is_rejected():
    with pytest.raises(InputError, match='text, markdown, latex'):
        render_tables([], [], 'html')
