"""Formats summaries and comparisons as tables with notes."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmram.evaluation.scores import UNSCORED_STATUSES
from mmram.evaluation.tables import Table, render_tables

Summary = Mapping[str, Any]

_AUC_LEVELS = {'video_auc': 'video', 'frame_auc': 'frame'}
_METRIC_COLUMNS = {'AP': 'ap', 'EER': 'eer', 'TPR@1%': 'tpr_at_1_fpr', 'TPR@5%': 'tpr_at_5_fpr', 'Frame FP': 'fp'}


def format_table(summaries: Mapping[str, Summary], style: str = 'text') -> str:
    """Return summaries as 'text', 'markdown' or 'latex', in three narrow tables that fit a terminal or a page."""
    auc_rows, metric_rows, count_rows, notes = [], [], [], []
    for dataset, summary in summaries.items():
        name = _add_warning_tags(dataset, summary)
        auc_rows += [{'Dataset': name} | row for row in _build_auc_rows(summary)]
        metric_rows.append({'Dataset': name} | _build_metric_row(summary))
        count_rows.append({'Dataset': dataset} | _build_count_row(summary))
        notes += [f'{dataset}: {note}' for note in (*_list_caveats(summary), *_list_protocol_notes(summary))]
    tables = [
        _build_table('AUC in percent, with 95% intervals', auc_rows, label_columns=('Dataset', 'Method')),
        _build_table('Other metrics in percent, over videos except for FP', metric_rows, label_columns=('Dataset',)),
        _build_table('Videos, found/expected', count_rows, label_columns=('Dataset', 'Protocol')),
    ]
    return render_tables([table for table in tables if table], notes, style)


def format_comparison(comparisons: Mapping[str, Summary], runs: tuple[str, str], style: str = 'text') -> str:
    """Return tables of the results of `compare_runs` by dataset. ``runs`` holds the names of A and B."""
    tables = []
    for key, level in _AUC_LEVELS.items():
        rows = [
            {'Dataset': _add_warning_tags(dataset, comparison['a'], comparison['b'])} | row
            for dataset, comparison in comparisons.items()
            for row in _build_difference_rows(comparison, key)
        ]
        title = f'{level.title()} AUC in percent, with paired 95% intervals'
        tables.append(_build_table(title, rows, label_columns=('Dataset', 'Method')))
    notes = [f'A is {runs[0]}', f'B is {runs[1]}']
    for dataset, comparison in comparisons.items():
        notes += [f'{dataset}: {note}' for note in _list_comparison_notes(comparison['a'], comparison['b'])]
    return render_tables([table for table in tables if table], notes, style)


def _build_table(title: str, rows: list[dict[str, str]], label_columns: tuple[str, ...]) -> Table | None:
    """Return a table without the rows that have no metric and without empty columns, or None if no row remains."""
    rows = [row for row in rows if any(cell for column, cell in row.items() if column not in label_columns)]
    if not rows:
        return None
    header = [column for column in rows[0] if any(row[column] for row in rows)]
    return Table(
        title, [header, *([row[column] for column in header] for row in rows)], len({*label_columns} & {*header})
    )


def _add_warning_tags(dataset: str, *summaries: Summary) -> str:
    """Return the name with its 'partial' and 'leak' tags, which must survive if a row is copied without the notes."""
    tags = [
        tag
        for key, tag in [('partial', 'partial'), ('trained_on', 'leak')]
        if any(summary.get(key) for summary in summaries)
    ]
    return f'{dataset} ({", ".join(tags)})' if tags else dataset


def _format_metric(metrics: Summary, key: str, format_spec: str = '.1f') -> str:
    if metrics.get(key) is None:
        return ''
    interval = metrics.get(f'{key}_interval')
    return f'{metrics[key]:{format_spec}}' + (
        f' ({interval[0]:{format_spec}}, {interval[1]:{format_spec}})' if interval else ''
    )


def _split_by_method(metrics: Summary, methods: list[str]) -> list[tuple[str, Summary]]:
    """Return (label, metrics) for all fakes and, if there are several methods, for each method and their average."""
    if len(methods) < 2:
        return [('', metrics)]
    per_method = [(method, metrics.get('methods', {}).get(method, {})) for method in methods]
    return [('all fakes', metrics), *per_method, ('average', metrics.get('method_average', {}))]


def _build_auc_rows(summary: Summary) -> Iterator[dict[str, str]]:
    methods = list(summary['methods'])
    for (method, measured), (_, paper) in zip(
        _split_by_method(summary, methods), _split_by_method(summary['paper'] or {}, methods), strict=True
    ):
        yield {
            'Method': method,
            'Video AUC': _format_metric(measured, 'video_auc'),
            'Frame AUC': _format_metric(measured, 'frame_auc'),
            "Paper's": ''.join(f'{paper[key]:.1f} {level}' for key, level in _AUC_LEVELS.items() if key in paper),
        }


def _build_metric_row(summary: Summary) -> dict[str, str]:
    measured = {column: _format_metric(summary, key) for column, key in _METRIC_COLUMNS.items()}
    return measured | {"Paper's FP": _format_metric(summary['paper'] or {}, 'fp')}


def _build_count_row(summary: Summary) -> dict[str, str]:
    row = {'Protocol': summary['protocol'] or ''}
    for name, count in summary['counts'].items():
        row[name.title()] = f'{count["found"]}/{count["expected"]}' if count['expected'] else str(count['found'])
    unscored = sum(_sum_counts(summary, status) for status in UNSCORED_STATUSES)
    return row | {
        'Unscored': str(unscored),
        'AUC without': _format_metric(summary, 'video_auc_scored_only') if unscored else '',
    }


def _build_difference_rows(comparison: Summary, key: str) -> Iterator[dict[str, str]]:
    methods = list(comparison['difference']['methods'])
    method_rows = (_split_by_method(comparison[run], methods) for run in ('a', 'b', 'difference'))
    for (method, a), (_, b), (_, difference) in zip(*method_rows, strict=True):
        if difference[key] is not None:
            yield {
                'Method': method,
                'A': f'{a[key]:.2f}',
                'B': f'{b[key]:.2f}',
                'B - A': _format_metric(difference, key, '+.2f'),
            }


def _sum_counts(summary: Summary, key: str) -> int:
    return sum(count[key] or 0 for count in summary['counts'].values())


def _list_caveats(summary: Summary) -> Iterator[str]:
    """Yield notes on conditions that bias an AUC or leave it undefined."""
    counts = summary['counts']
    if summary.get('trained_on'):
        yield (
            f'the model was trained on {summary["trained_on"]} of these {_sum_counts(summary, "found")} clips. '
            'With this leak, the metrics do not measure generalization.'
        )
    if unexpected := [
        f'{count["found"]} {name} videos in place of {count["expected"]}'
        for name, count in counts.items()
        if count['expected'] not in (None, count['found'])
    ]:
        yield f'{"a partial set" if summary["partial"] else "not the official set"}, with {" and ".join(unexpected)}.'
    if unscored := [
        f'{count[status]} {name} {cause}'
        for name, count in counts.items()
        for status, cause in zip(UNSCORED_STATUSES, ('without a face', 'unreadable'), strict=True)
        if count[status]
    ]:
        fill_text = f'{summary["unscored_at"]:.3g}' + ('' if summary['probabilities'] else ', the median of the others')
        yield f'unscored videos ({", ".join(unscored)}) count as {fill_text}.'
    if not all(count['found'] for count in counts.values()):
        yield 'it has only one class, so there is no AUC.'
    if not _sum_counts(summary, 'frames'):
        yield 'frame-level metrics need scores that all have a frame number (for a photo, 0).'


def _list_protocol_notes(summary: Summary) -> Iterator[str]:
    if not summary['probabilities']:
        yield 'some scores are outside 0 to 1, so there is no FP, which counts probabilities above 0.5.'
    if departure := (summary['protocol'] or '').partition('+')[2]:
        yield f"this run departs from the paper's protocol ({departure})."
    if 'note' in (paper := summary['paper'] or {}):
        yield f"the paper's results are from its Table {paper['table']}. {paper['note']}"


def _list_comparison_notes(a: Summary, b: Summary) -> Iterator[str]:
    notes_a, notes_b = list(_list_caveats(a)), list(_list_caveats(b))
    yield from (note if note in notes_b else f'in A, {note}' for note in notes_a)
    yield from (f'in B, {note}' for note in notes_b if note not in notes_a)
    if a['protocol'] and b['protocol'] and a['protocol'] != b['protocol']:
        yield f'the protocols differ: {a["protocol"]} in A, {b["protocol"]} in B.'
    frames_a, frames_b = _sum_counts(a, 'frames'), _sum_counts(b, 'frames')
    if frames_a and frames_b and frames_a != frames_b:
        yield f'the runs share their videos but not their frames: {frames_a} in A, {frames_b} in B.'
