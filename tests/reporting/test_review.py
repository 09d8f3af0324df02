"""Selecting and comparing the results of finished scans with `mmram report`."""

from contextlib import chdir
from pathlib import Path

import pytest
from helpers import get_cli_error, read_json_lines, run_cli

from mmram.reporting.html_report import MAX_DETAILED_RESULTS
from mmram.reporting.images import ReportImages
from mmram.reporting.journal import open_journal, read_file_state
from mmram.reporting.results import create_empty_result

CALIBRATION = dict(
    threshold=0.5, fpr=0.05, confidence=0.95, samples=60, dataset='', frames=32, detector='', cropped=True
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path):
    with chdir(tmp_path):
        yield


def write_scan(directory, suspicions, declared=(), pending=()):
    """Write a journal. A file's hash follows from its base name, so 'a' and 'moved/a' have the same content."""
    inputs = [Path(name) for name in [*suspicions, *pending]]
    with open_journal(Path(directory), (0, 1), {}, directory, inputs, []) as journal:
        for name, suspicion in suspicions.items():
            result = create_empty_result(name, directory) | {
                'sha256': Path(name).name * 64,
                'kind': 'image',
                'suspicion': suspicion,
                'verdict': 'fake' if suspicion > 0.5 else 'not_flagged',
                'calibration': CALIBRATION,
                'declared': {'source': 'iptc', 'generated': True, 'tool': None} if name in declared else None,
            }
            journal.add(Path(name), read_file_state(Path(name)), result, ReportImages({1: 'portrait'}))


@pytest.mark.parametrize(
    ('flags', 'expected'),
    [(['--flagged'], 'ad'), (['--min-suspicion', 0.45], 'ab'), (['--flagged', '--min-suspicion', 0.45], 'abd')],
)
def test_flags_select_the_rows_and_the_counts_cover_all(capsys, flags, expected):
    write_scan('scan', {'a': 0.9, 'b': 0.45, 'c': 0.3, 'd': 0.1}, declared='d')
    run_cli('report', 'scan', *flags)
    out, err = capsys.readouterr()
    assert ''.join(line[0] for line in out.splitlines()) == expected
    assert err.startswith('1 flagged, 1 declared generated, 2 not flagged,')


def test_the_journal_keeps_the_images_of_near_misses_and_declared_files():
    write_scan('scan', {'a': 0.9, 'b': 0.45, 'c': 0.3, 'd': 0.1}, declared='d')
    assert sorted(path.name[0] for path in Path('scan/pictures').iterdir()) == ['a', 'b', 'd']
    assert 'from 0 to 1' in get_cli_error('report', 'scan', '--min-suspicion', 40)


def test_compare_lists_changed_verdicts_also_of_moved_files(capsys):
    write_scan('old', {'a': 0.9, 'b': 0.2, 'c': 0.2, 'd': 0.2, 'e': 0.7})
    write_scan('new', {'a': 0.3, 'moved/b': 0.8, 'c': 0.4, 'f': 0.9})
    run_cli('report', 'new', '--compare', 'old', '--json')
    assert {result['path']: result['notes'] for result in read_json_lines(capsys)} == {
        'a': ['The earlier scan said "flagged" (old, suspicion 0.900)'],
        'moved/b': ['The earlier scan said "not flagged" (old, suspicion 0.200)'],
    }
    run_cli('report', 'new', '--compare', 'old', '--report', '.')
    summary = 'Only in this scan: 1. Only in the earlier one: 2.'
    assert f'1 from "not flagged" to "flagged". {summary}' in capsys.readouterr().err
    assert summary in Path('report.html').read_text()
    write_scan('stopped', {'a': 0.3}, pending='b')
    assert 'The scan in stopped is unfinished' in get_cli_error('report', 'new', '--compare', 'stopped')


def test_a_file_in_two_scans_is_counted_once(capsys):
    write_scan('old', {'a': 0.9, 'b': 0.2, 'c': 0.2})
    write_scan('new', {'a': 0.3, 'b': 0.2})
    run_cli('report', 'old', 'new')
    err = capsys.readouterr().err
    assert '0 flagged, 3 not flagged' in err and '2 results are superseded' in err and '1 of them with another' in err


def test_a_near_miss_shows_its_face_also_after_many_flagged_files():
    write_scan('scan', {f'{number}/a': 0.9 for number in range(MAX_DETAILED_RESULTS)} | {'b': 0.45})
    for flags, expected_count in ([], 0), (['--min-suspicion', 0.4], MAX_DETAILED_RESULTS + 1):
        run_cli('report', 'scan', '--report', '.', *flags)
        assert Path('report.html').read_text().count('alt="A face in this file"') == expected_count
