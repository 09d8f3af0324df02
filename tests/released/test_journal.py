"""A scan that release 0.4.0 wrote: its model, its inputs, its journal and its table."""

import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from helpers import get_cli_error, needs_retinaface, read_json_lines, run_cli

from mmram.inference.postprocessing.observations import SCORING_REVISION

RELEASED = Path(__file__).parent / '0.4.0/journal'
INPUTS = ('model', 'uploads', 'empty', 'missing.jpg')
COMMAND = ('predict', *INPUTS, '--detector', 'retinaface', '--start', 1, '--out', 'scan', '--csv', 'results.csv')
EXPECTED_CODES = {
    'uploads/blurred.jpg': ('too_blurred', ['too_blurred']),
    'uploads/collins.jpg': (None, [None]),
    'uploads/failing.jpg': ('internal_error', []),
    'uploads/glimpse.mp4': ('no_threshold', ['no_threshold', 'too_brief']),
    'uploads/group.jpg': (None, [None, 'too_small', 'too_small']),
    'uploads/hopper.jpg': (None, [None]),
    'uploads/short.mp4': ('empty_range', []),
    'uploads/small.jpg': ('too_small', ['too_small']),
    'uploads/text.jpg': ('unsupported_format', []),
    'uploads/truncated.jpg': ('corrupt', []),
    'uploads/wall.jpg': ('no_face', []),
    'uploads/zero.jpg': ('corrupt', []),
    'empty': ('no_media', []),
    'missing.jpg': ('not_found', []),
}


@pytest.fixture
def scan_directory(tmp_path):
    """A working copy. The journal's absolute paths, which start with /backlog, are moved along with it."""
    root = shutil.copytree(RELEASED, tmp_path / 'backlog')
    (root / 'empty').mkdir()
    journal = root / 'scan/results.jsonl'
    journal.write_text(journal.read_text().replace('"/backlog/', f'"{root.resolve()}/'))
    with chdir(root):
        yield root / 'scan'


def read_table(path):
    with Path(path).open(encoding='utf-8-sig', newline='') as file:
        return list(csv.DictReader(file))


def update_settings(scan_directory, **changes):
    path = scan_directory / 'scan.json'
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_every_stored_value_is_read_and_each_reason_gets_its_code(capsys):
    run_cli('report', RELEASED / 'scan', '--json')
    results = read_json_lines(capsys)
    codes = {
        result['path']: (result.pop('reason_code'), [person.pop('reason_code') for person in result['people'] or ()])
        for result in results
    }
    assert codes == EXPECTED_CODES
    stored = [json.loads(line) for line in (RELEASED / 'scan/results.jsonl').read_text().splitlines()]
    for result, line in zip(results, stored, strict=True):
        del line['file']
        assert {key: result[key] for key in line} == line
        assert (result['model_sha256'], result['version']) == (None, None)


def test_counts_table_and_images_are_those_of_the_release(tmp_path, capsys):
    run_cli('report', RELEASED / 'scan', '--csv', tmp_path / 'results.csv', '--report', tmp_path)
    # The release counted the unsupported file among 5 unreadable ones.
    expected = '2 flagged, 1 not flagged, 3 unjudged, 2 faceless, 4 unreadable, 1 failed, 1 unsupported\n'
    assert capsys.readouterr().err.endswith(expected)
    for old, new in zip(read_table(RELEASED / 'results.csv'), read_table(tmp_path / 'results.csv'), strict=True):
        assert list(new.items())[: len(old)] == list(old.items())
    page = (tmp_path / 'report.html').read_text()
    stored_images = [json.loads(path.read_text()) for path in (RELEASED / 'scan/pictures').iterdir()]
    assert len(stored_images) == 2
    for images in stored_images:
        assert all(image in page for image in [images['scene'][1], *images['portraits'].values()])


@needs_retinaface
def test_the_same_command_resumes_it_and_keeps_its_table(scan_directory, capsys):
    update_settings(scan_directory, revision=SCORING_REVISION)
    assert 'no local file' in get_cli_error(*COMMAND, '--json')
    scored = {result['path'] for result in read_json_lines(capsys)}
    failed_before = {f'uploads/{name}.jpg' for name in ('failing', 'text', 'truncated', 'zero')}
    assert scored == {*failed_before, 'empty', 'missing.jpg', 'uploads/notes.txt'}
    assert {row['path'] for row in read_table('results.csv')} == {*EXPECTED_CODES, 'uploads/notes.txt'}
    assert read_table('results.1.csv') == read_table(RELEASED / 'results.csv')
    assert len(json.loads((scan_directory / 'scan.json').read_text())['model_sha256']) == 64


def test_after_a_new_revision_it_is_not_resumed_but_stays_readable(scan_directory, capsys):
    update_settings(scan_directory, revision=SCORING_REVISION - 1)
    assert f'scanned with revision {SCORING_REVISION - 1}, not {SCORING_REVISION}. This release' in get_cli_error(
        *COMMAND
    )
    run_cli('report', 'scan', '--json')
    assert len(read_json_lines(capsys)) == len(EXPECTED_CODES)
