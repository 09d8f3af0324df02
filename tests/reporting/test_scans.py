"""Scans: the journal, shards, lists, the table and the counts."""

import csv
import errno
import io
import json
import os
import shutil
import signal
import sys
from contextlib import chdir
from itertools import permutations

import pytest
from helpers import (
    REPOSITORY_ROOT,
    get_cli_error,
    make_panning_frames,
    make_small_face,
    read_json_lines,
    run_cli,
    run_until_killed,
    write_video,
)

from mmram.errors import UnreadableError
from mmram.inference.inputs import expand_inputs
from mmram.inference.tracking.tracker import FaceTracker
from mmram.media.images import write_png
from mmram.reporting.csv_report import COLUMNS
from mmram.utils.fileio import acquire_lock, compute_sha256

MODEL = REPOSITORY_ROOT / 'tests/released/0.2.1/export'
SCAN = ('predict', MODEL, 'uploads', '--cropped')
NAMES = [f'uploads/{name}' for name in ('0', '1', '2', '3', 'zoë 顔.png')]


@pytest.fixture(autouse=True)
def uploads(tmp_path):
    with chdir(tmp_path):
        for number, name in enumerate(NAMES):
            face = make_small_face(number)[0]
            write_png(tmp_path / name, 255 - face if number % 2 else face)
        yield tmp_path / 'uploads'


def read_journal_rows(directory='scan'):
    lines = [line for name in os.listdir(directory) if name.endswith('.jsonl') for line in open(f'{directory}/{name}')]  # noqa: PTH123, PTH208, SIM115
    return sorted((json.loads(line) for line in lines), key=lambda row: row['path'])


def get_paths(rows):
    return sorted(row['path'] for row in rows)


def read_table(name='out.csv'):
    with open(name, encoding='utf-8-sig', newline='') as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def inject_tracker_error(monkeypatch, name, error):
    """Make face tracking raise ``error`` for the input ``name``."""
    original_track, face = FaceTracker.track, make_small_face(NAMES.index(name))[0]

    def track(self, frame_source, *arguments):
        if (next(frame_source.read_frames([0])).image[:9, :9] == face[:9, :9]).all():
            raise error
        return original_track(self, frame_source, *arguments)

    monkeypatch.setattr(FaceTracker, 'track', track)


def test_content_decides_what_is_media_and_the_run_ends_with_counts(uploads, capsys):
    video = write_video(uploads / 'a.mkv', make_panning_frames(make_small_face(0)[0][:96], 3)).rename(uploads / 'video')
    (uploads / 'cut').write_bytes(video.read_bytes()[:2000])
    (uploads / 'notes.txt').write_text('not media')
    (uploads / 'empty').touch()
    run_cli(*SCAN, '--json')
    out, err = capsys.readouterr()
    results = {row['path']: row for row in map(json.loads, out.splitlines())}
    assert sorted(results) == sorted([*NAMES, *(f'uploads/{name}' for name in ('cut', 'video', 'notes.txt', 'empty'))])
    assert (
        results['uploads/video']['sha256'] == compute_sha256(video) and 'truncated' in results['uploads/cut']['reason']
    )
    fakes = sum(row['verdict'] == 'fake' for row in results.values())
    assert err.endswith(
        f'{fakes} flagged, {6 - fakes} not flagged, 0 unjudged, 0 faceless, 2 unreadable, 1 unsupported\n'
    )


def test_the_same_command_scores_only_what_is_missing_or_changed(uploads, capsys):
    run_cli(*SCAN, '--out', 'scan')
    write_png(uploads / '1', make_small_face(9)[0])
    write_png(uploads / 'new', make_small_face(8)[0])
    os.utime(uploads / '2')
    capsys.readouterr()
    run_cli(*SCAN, 'uploads/0', '--out', 'scan', '--json', '--csv', 'out.csv')
    assert get_paths(read_json_lines(capsys)) == ['uploads/1', 'uploads/new']
    assert get_paths(read_journal_rows()) == get_paths(read_table()) == sorted([*NAMES, 'uploads/new'])
    assert read_journal_rows()[1]['sha256'] == compute_sha256(uploads / '1')


def test_a_kill_and_a_full_disk_neither_lose_nor_duplicate_rows(tmp_path, monkeypatch):
    kill_during_third_line = (
        'write, lines = os.write, []\n'
        'def write_partially(file, text):\n'
        '    lines.append(b"suspicion" in bytes(text))\n'  # libraries write too
        '    return write(file, text) if sum(lines) < 3 else die(write(file, text[:50]))\n'
        'os.write = write_partially'
    )
    run_until_killed(kill_during_third_line, *SCAN, '--out', 'scan')
    assert 'unfinished' in get_cli_error('report', 'scan')
    write, free_bytes = os.write, [2500]

    def write_until_full(file, text):
        if not free_bytes[0]:
            raise OSError(errno.ENOSPC, 'No space left on device')
        free_bytes[0] -= (written := write(file, text[: free_bytes[0]]))
        return written

    with monkeypatch.context() as patch:
        patch.setattr(os, 'write', write_until_full)
        assert 'resumes from there' in get_cli_error(*SCAN, '--out', 'scan')
    assert 2 < len(read_journal_rows()) < 5
    run_cli(*SCAN, '--out', 'scan')
    assert get_paths(read_journal_rows()) == NAMES


def test_other_settings_and_a_second_scan_are_rejected(tmp_path):
    assert 'write 0.01' in get_cli_error(*SCAN, '--out', 'scan', '--fpr', 5)
    run_cli(*SCAN, '--out', 'scan')
    before = read_journal_rows()
    assert 'frames None, not 3' in get_cli_error(*SCAN, '--out', 'scan', '--frames', 3)
    assert 'shards 1, not 2' in get_cli_error(*SCAN, '--out', 'scan', '--shard', '0/2')
    assert 'scanned with model' in get_cli_error(
        'predict', REPOSITORY_ROOT / 'tests/released/0.1.0/epoch_1.pth', *SCAN[2:], '--out', 'scan'
    )
    with acquire_lock(tmp_path / 'scan/.results.lock', ''):
        assert 'Another scan' in get_cli_error(*SCAN, '--out', 'scan')
    assert read_journal_rows() == before


def test_shards_partition_a_list_and_a_report_needs_neither_model_nor_media(tmp_path, uploads, capsys, monkeypatch):
    list_text = '\ufeff' + '\r\n'.join([NAMES[0], '', f'"{NAMES[1]}"', f'{NAMES[2]} ', *NAMES[3:]])
    (tmp_path / 'list.txt').write_text(list_text, encoding='utf-8', newline='')
    monkeypatch.setattr(sys, 'stdin', io.TextIOWrapper(io.BytesIO(list_text.encode())))
    for shard, source in enumerate(('list.txt', '-')):
        run_cli('predict', MODEL, '--list', source, '--cropped', '--out', 'scan', '--shard', f'{shard}/2')
        assert (len(read_journal_rows()) == 5) == shard
    shutil.rmtree(uploads)
    fakes = get_paths(row for row in read_journal_rows() if row['verdict'] == 'fake')
    run_cli('report', 'scan', '--flagged', '--csv', 'out.csv', '--report', '.')
    page = (tmp_path / 'report.html').read_text()
    assert 0 < len(fakes) < 5 and get_paths(read_table()) == fakes
    assert f'{len(fakes)} of 5 files are flagged' in page and page.count('alt="Person 1"') == len(fakes)
    (tmp_path / 'list.txt').write_text(list_text, encoding='utf-16')
    assert 'as UTF-8' in get_cli_error('predict', MODEL, '--list', 'list.txt')
    assert 'no journal' in get_cli_error('report', tmp_path)


def test_an_internal_error_is_recorded_fails_the_command_and_is_retried(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        inject_tracker_error(patch, NAMES[2], TypeError('injected'))
        assert 'internal error' in get_cli_error(*SCAN, '--out', 'scan')
    assert [row['status'] for row in read_journal_rows()] == ['ok', 'ok', 'error', 'ok', 'ok']
    failed = read_journal_rows()[2]
    assert failed['reason_code'] == 'internal_error' and 'TypeError: injected' in failed['reason']
    run_cli(*SCAN, '--out', 'scan')
    assert [row['status'] for row in read_journal_rows()] == ['ok'] * 5


def test_csv_replaces_only_a_results_table_and_has_a_bom(tmp_path):
    for content in ('path,label\na,1\n', ','.join([*COLUMNS, 'my remarks'])):
        (tmp_path / 'out.csv').write_text(content)
        assert (
            'not replaced' in get_cli_error(*SCAN, '--csv', 'out.csv') and (tmp_path / 'out.csv').read_text() == content
        )
    (tmp_path / 'out.csv').write_text(','.join(COLUMNS[:14]) + '\r\nold\r\n')
    run_cli(*SCAN, '--csv', 'out.csv')
    assert (tmp_path / 'out.csv').read_bytes().startswith(b'\xef\xbb\xbfpath,') and get_paths(read_table()) == NAMES


@pytest.mark.parametrize('signal_number', [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_scan_says_so_in_every_output(tmp_path, monkeypatch, capsys, signal_number):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    command, printed = (*SCAN, '--out', 'scan', '--csv', 'out.csv', '--report', 'report'), []
    expected = list(zip(NAMES, ['ok'] * 2 + ['pending'] * 3, strict=True))

    def format_and_interrupt(result):
        printed.append(result)
        return os.kill(os.getpid(), signal_number) if len(printed) == 2 else ''

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr('mmram.reporting.text.format_result', format_and_interrupt)
        run_cli(*command)
    assert exit_info.value.code == 128 + signal_number
    assert 'Unfinished: ' in (err := capsys.readouterr().err) and '3 not scanned' in err
    assert 'unfinished' in get_cli_error('report', 'scan', '--json', '--csv', 'again.csv', '--report', 'again')
    assert get_paths(read_json_lines(capsys)) == NAMES[:2]
    for name, report in ('out.csv', 'report'), ('again.csv', 'again'):
        assert [(row['path'], row['status']) for row in read_table(name)] == expected
        assert 'This scan is unfinished' in (tmp_path / report / 'report.html').read_text()
    assert 'unfinished' in get_cli_error('report', 'scan', '--flagged', '--csv', 'flagged.csv')
    assert [row['reason_code'] for row in read_table('flagged.csv')][-3:] == ['pending'] * 3

    run_cli(*SCAN[:2], NAMES[2], '--cropped', '--out', 'scan')
    assert 'unfinished' in get_cli_error('report', 'scan')
    run_cli(*command)
    run_cli('report', 'scan')
    assert 'scan is unfinished' not in (tmp_path / 'report/report.html').read_text()
    assert not list(tmp_path.rglob('*.1.*'))


def test_a_shard_that_has_not_started_leaves_the_scan_unfinished():
    run_cli(*SCAN, '--out', 'scan', '--shard', '0/2')
    assert 'unfinished' in get_cli_error('report', 'scan', '--csv', 'out.csv')
    assert read_table()[-1]['reason'] == 'shard 1/2 of this scan has not started'


@pytest.mark.parametrize(('flag', 'path'), [('--csv', 'out.csv'), ('--report', 'out/report.html')])
def test_shards_cannot_share_an_output(tmp_path, flag, path):
    command, path = (*SCAN, flag, path.partition('/')[0], '--shard'), tmp_path / path
    run_cli(*command, '1/2')
    run_cli(*command, '1/2')
    before = path.read_bytes()
    assert 'combine the shards' in get_cli_error(*command, '0/2') and path.read_bytes() == before
    with acquire_lock(path.with_name(f'.{path.name}.lock'), ''):
        assert 'Another command is writing' in get_cli_error(*command, '1/2')


def test_no_output_replaces_another(tmp_path):
    assert 'both name' in get_cli_error(*SCAN, '--csv', 'report.html', '--report', '.')
    assert 'file of the journal' in get_cli_error(*SCAN, '--csv', 'scan/results.jsonl', '--out', 'scan')


def test_edits_and_results_of_other_inputs_are_kept_in_a_backup(tmp_path, capsys):
    outputs = ('--csv', 'out.csv', '--report', '.')
    run_cli(*SCAN, *outputs)
    run_cli(*SCAN, *outputs)
    assert not list(tmp_path.glob('*.1.*'))
    (tmp_path / 'out.csv').write_bytes(edited := (tmp_path / 'out.csv').read_bytes().replace(b',ok,', b',reviewed,', 1))
    run_cli(*SCAN, *outputs)
    assert (tmp_path / 'out.1.csv').read_bytes() == edited and 'is now out.1.csv' in capsys.readouterr().err
    run_cli(*SCAN[:2], NAMES[0], '--cropped', *outputs)
    assert get_paths(read_table()) == NAMES[:1] and get_paths(read_table('out.2.csv')) == NAMES
    assert NAMES[3] in (tmp_path / 'report.1.html').read_text()


def test_every_entry_is_named_in_the_journal_the_table_and_the_report(tmp_path, uploads, monkeypatch):
    for name in (b'.hidden.png', b'caf\xe9.png', b'caf\\xe9.png', b'locked/a.png'):
        write_png(uploads / os.fsdecode(name), make_small_face(0)[0])
    (uploads / 'loop').symlink_to('loop')
    (uploads / 'broken').symlink_to('gone')
    (uploads / 'a.pdf').write_bytes(b'%PDF-1.4\n' + bytes(100))
    scandir = os.scandir

    def deny_listing(path):  # permissions do not stop root
        if str(path).endswith('locked'):
            raise PermissionError(errno.EACCES, 'Permission denied')
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, 'scandir', deny_listing)
        run_cli(*SCAN, '--out', 'scan', '--csv', 'out.csv', '--report', '.')
    codes = dict.fromkeys(['.hidden.png', r'caf\xe9.png', r'caf\x5cxe9.png'], '')
    codes |= {'loop': 'inaccessible', 'broken': 'not_found', 'a.pdf': 'unsupported_format', 'locked': 'inaccessible'}
    expected = dict.fromkeys(NAMES, '') | {f'uploads/{name}': code for name, code in codes.items()}
    for rows in (read_journal_rows(), read_table()):
        assert {row['path']: row['reason_code'] or '' for row in rows} == expected
    assert all(name in (tmp_path / 'report.html').read_text() for name in expected)
    run_cli(*SCAN, '--out', 'scan')
    assert set(get_paths(read_journal_rows())) == expected.keys() - {'uploads/locked'} | {'uploads/locked/a.png'}


def test_a_scan_does_not_list_its_outputs():
    for _ in range(2):
        run_cli(*SCAN, '--out', 'uploads', '--csv', 'uploads/out.csv', '--report', 'uploads')
    assert get_paths(read_table('uploads/out.csv')) == NAMES


def test_directories_that_link_to_each_other_are_listed_once(tmp_path):
    for source, target in permutations('abcdef', 2):
        (tmp_path / 'mesh' / source).mkdir(parents=True, exist_ok=True)
        (tmp_path / 'mesh' / source / 'photo.png').touch()
        (tmp_path / 'mesh' / source / target).symlink_to(f'../{target}')
    assert [item.name for item in expand_inputs(['mesh'])] == [f'mesh/{name}/photo.png' for name in 'abcdef']
    assert len(list(expand_inputs(['mesh/a']))) == 6


def test_a_file_that_is_rewritten_while_it_is_read_is_scored_again(uploads, monkeypatch):
    path, original_track = uploads / '0', FaceTracker.track
    content = path.read_bytes()

    def rewrite(*arguments):
        path.write_bytes(content)
        raise UnreadableError('truncated')

    monkeypatch.setattr(FaceTracker, 'track', rewrite)
    run_cli(*SCAN[:2], path, '--cropped', '--out', 'scan')
    monkeypatch.setattr(FaceTracker, 'track', original_track)
    assert read_journal_rows()[0]['status'] == 'unreadable'
    run_cli(*SCAN[:2], path, '--cropped', '--out', 'scan')
    assert [row['status'] for row in read_journal_rows()] == ['ok']


def test_the_result_of_a_listed_file_survives_its_removal(uploads):
    command = (*SCAN[:2], *NAMES, '--cropped', '--out', 'scan')
    run_cli(*command)
    before = read_journal_rows()
    (uploads / '1').unlink()
    assert 'no local file' in get_cli_error(*command) and read_journal_rows() == before


@pytest.mark.parametrize('content', [b'', b' \n""\n'])
def test_an_empty_list_is_an_error(monkeypatch, content):
    monkeypatch.setattr(sys, 'stdin', io.TextIOWrapper(io.BytesIO(content)))
    assert '--list - holds no path' in get_cli_error(*SCAN, '--list', '-')
