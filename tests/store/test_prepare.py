import functools
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath

import av
import numpy as np
import pytest
from helpers import (
    get_cli_error,
    list_hidden_files,
    make_face_clip,
    make_face_store,
    make_panning_frames,
    make_portrait_frame,
    make_small_face,
    needs_retinaface,
    read_json_lines,
    run_cli,
    run_until_killed,
    write_video,
)

from mmram.benchmarks import Clip, Listing
from mmram.errors import InputError
from mmram.face_detection import model_files
from mmram.media.images import write_png
from mmram.store import FaceStore, Selection, extraction
from mmram.store.prepare import prepare_store
from mmram.store.schema import get_read_only_uri
from mmram.store.writer import ShardWriter
from mmram.utils.fileio import acquire_lock


def read_store_contents(path):
    store = FaceStore(path)
    return list(store.iter_clips()), [
        (key, store.read_face(*key).image.tobytes()) for key in store.get_face_keys().tolist()
    ]


@pytest.fixture
def listing(tmp_path):
    return Listing('faces', [make_face_clip(tmp_path / 'media', n, frames=2) for n in range(5)], cropped=True)


@pytest.mark.parametrize('detector', ['hog', pytest.param('retinaface', marks=needs_retinaface)])
def test_failures_are_counted_and_named_and_the_run_continues(tmp_path, capsys, detector):
    write_video(tmp_path / 'set/real/talk.mkv', make_panning_frames(make_portrait_frame(width=512), 7))
    write_png(tmp_path / 'set/real/wall.png', np.full((99, 99, 3), 128, np.uint8))
    write_png(tmp_path / 'set/fake/photo.png', make_portrait_frame(width=512))
    (tmp_path / 'set/fake/broken.mp4').write_bytes(b'not a video')
    out = tmp_path / 'store'
    run_cli('prepare', 'folder', tmp_path / 'set', '--out', out, '--frames', 3, '--detector', detector, '--json')
    [report] = read_json_lines(capsys)
    assert (report['real'], report['fake'], report['faces']) == (2, 2, 4)
    failed = {(clip['video'], clip['status']) for clip in report['failed']}
    assert failed == {('fake/broken.mp4', 'unreadable'), ('real/wall.png', 'no_face')}
    store = FaceStore(out)
    assert store.header.settings.detector == detector
    assert store.get_face_keys(Selection(with_landmarks=True))[:, 1].tolist() == [
        0,
        3,
        6,
    ]  # only the real video has them


def test_crops_are_lossless_in_a_moved_and_read_only_store(tmp_path, listing):
    prepare_store(listing, tmp_path / 'store')
    moved = (tmp_path / 'store').rename(tmp_path / 'moved #1?')
    for path in (*moved.iterdir(), moved):
        path.chmod(0o555)
    assert np.array_equal(FaceStore(moved).read_face(3, 0, 0).image, make_small_face(3)[0])


def test_shards_read_as_one_and_a_missing_one_is_rejected(tmp_path, listing):
    prepare_store(listing, tmp_path / 'unsharded')
    prepare_store(listing, tmp_path / 'parts', shard=(1, 2))
    with pytest.raises(InputError, match='--shard 0/2'):
        FaceStore(tmp_path / 'parts')
    prepare_store(listing, tmp_path / 'parts', shard=(0, 2))
    assert read_store_contents(tmp_path / 'parts') == read_store_contents(tmp_path / 'unsharded')


def test_other_settings_are_rejected_and_change_nothing(tmp_path, listing):
    prepare_store(listing, tmp_path / 'store', frames=2)
    before = read_store_contents(tmp_path / 'store')
    with pytest.raises(InputError, match='frames 2, not 1'):
        prepare_store(listing, tmp_path / 'store', frames=1)
    assert read_store_contents(tmp_path / 'store') == before


def test_a_full_disk_keeps_the_finished_clips(tmp_path, listing, monkeypatch):
    def initialize_with_size_limit(writer, connection):
        connection.execute('PRAGMA max_page_count = 14')
        writer._connection = connection

    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, '__init__', initialize_with_size_limit)
        with pytest.raises(InputError, match='free space'):
            prepare_store(listing, tmp_path / 'store', workers=1)
    with pytest.raises(InputError, match=r'[1-4] clips are pending'):
        FaceStore(tmp_path / 'store')
    prepare_store(listing, tmp_path / 'store')
    prepare_store(listing, tmp_path / 'uninterrupted')
    assert read_store_contents(tmp_path / 'store') == read_store_contents(tmp_path / 'uninterrupted')


def test_a_killed_run_resumes(tmp_path):
    for index in range(6):
        write_png(tmp_path / f'set/{index}.png', make_small_face(index)[0])
    flags = ['prepare', 'folder', str(tmp_path / 'set'), '--label', 'fake', '--cropped', '--workers', '1', '--out']
    script = (
        'import os, sys; from mmram.cli import main; from mmram.store.writer import ShardWriter as W\n'
        'finish, done = W.write_clip, []\n'
        'W.write_clip = lambda *a: os.kill(os.getpid(), 9) if len(done) == 3 else done.append(finish(*a))\n'
        'main(sys.argv[1:])'
    )
    assert subprocess.run([sys.executable, '-c', script, *flags, tmp_path / 'store']).returncode == -signal.SIGKILL
    run_cli(*flags, tmp_path / 'uninterrupted')
    with closing(sqlite3.connect(tmp_path / 'store/shard-0-of-1.sqlite')) as shard:
        finished = shard.execute("SELECT name FROM clips WHERE outcome = 'ok'").fetchall()
    assert len(finished) == 3
    for (name,) in finished:
        (tmp_path / 'set' / name).unlink()  # a finished clip is not decoded again
        (tmp_path / 'set' / name).symlink_to('gone')
    run_cli(*flags, tmp_path / 'store')
    assert read_store_contents(tmp_path / 'store') == read_store_contents(
        tmp_path / 'uninterrupted'
    ) and not list_hidden_files(tmp_path / 'store')


def test_a_missing_model_file_gets_one_message_and_no_store(tmp_path, monkeypatch):
    write_png(tmp_path / 'set/a.png', make_portrait_frame())
    monkeypatch.setenv('XDG_CACHE_HOME', os.fspath(tmp_path / 'cache'))
    monkeypatch.setattr(
        model_files, 'RETINAFACE', model_files.ModelFile('absent.pth', 'http://127.0.0.1:1/absent.pth', '')
    )
    message = get_cli_error('prepare', 'folder', tmp_path / 'set', '--label', 'fake', '--out', tmp_path / 'store')
    assert 'absent.pth is missing' in message and 'MMRAM_MODELS' in message and '--detector hog' in message
    assert not (tmp_path / 'store').exists()


def test_other_files_of_the_same_names_are_rejected_and_moved_ones_are_not(tmp_path, listing):
    flags = ['--label', 'fake', '--cropped', '--workers', 1, '--out', tmp_path / 'store']
    run_cli('prepare', 'folder', tmp_path / 'media', *flags)
    before = read_store_contents(tmp_path / 'store')
    (tmp_path / 'moved').mkdir()
    run_cli('prepare', 'folder', media := (tmp_path / 'media').rename(tmp_path / 'moved/media'), *flags)
    write_png(media / '3-0.png', make_small_face(77)[0])
    assert '1 differ, such as 3-0.png' in get_cli_error('prepare', 'folder', media, *flags)
    assert read_store_contents(tmp_path / 'store') == before


def test_a_change_to_any_stored_frame_of_a_clip_is_noticed(tmp_path):
    listing = Listing('faces', [make_face_clip(tmp_path, 0, frames=6)], cropped=True)
    prepare_store(listing, tmp_path / 'store')
    write_png(tmp_path / '0-1.png', make_small_face(77)[0])
    with pytest.raises(InputError, match='other files'):
        prepare_store(listing, tmp_path / 'store')


def test_a_writer_killed_in_a_transaction_is_called_interrupted(tmp_path, listing):
    flags = [
        'prepare',
        'folder',
        tmp_path / 'media',
        '--label',
        'fake',
        '--cropped',
        '--workers',
        1,
        '--out',
        tmp_path / 'store',
    ]
    patch = (
        'from mmram.store.writer import ShardWriter as W\n'
        'def finish(writer, *_):\n'
        '    writer._connection.execute("UPDATE clips SET reason = zeroblob(9000000)"); die()\n'
        'W.write_clip = finish'
    )
    run_until_killed(patch, *flags)
    with pytest.raises(InputError, match='was interrupted'):
        FaceStore(tmp_path / 'store')
    run_cli(*flags)
    assert len(FaceStore(tmp_path / 'store').get_face_keys()) == 10 and not list_hidden_files(tmp_path / 'store')


def test_a_second_writer_is_rejected(tmp_path, listing):
    (tmp_path / 'store').mkdir()
    with acquire_lock(tmp_path / 'store/.shard-0-of-1.lock', ''), pytest.raises(InputError, match='Another'):
        prepare_store(listing, tmp_path / 'store')


class WorkerKillingPath(type(Path())):
    """Terminates the worker that unpickles it."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_clip_that_kills_its_worker_is_named_and_the_run_continues(tmp_path, listing):
    config = extraction.ExtractionConfig(
        FaceStore(make_face_store(tmp_path / 'other', [(0,)])).header.settings, None, 'cpu'
    )
    clips = list(enumerate([*listing.clips[:2], Clip('fatal', 0, WorkerKillingPath('fatal.mp4'))]))
    results = dict(extraction.extract_clips(config, clips, worker_count=2))
    assert [results[index].outcome for index in range(3)] == ['ok', 'ok', 'unreadable']


def test_control_characters_in_names_are_escaped(tmp_path, capsys):
    (tmp_path / 'set').mkdir()
    for name in ('\x1b[2J.mp4', '\x1b[31m.txt'):
        (tmp_path / 'set' / name).write_text('no video')
    run_cli('prepare', 'folder', tmp_path / 'set', '--label', 'fake', '--cropped', '--out', tmp_path / 'store')
    printed = ''.join(capsys.readouterr())
    assert '\x1b' not in printed and r'\x1b[2J.mp4' in printed and r'\x1b[31m.txt' in printed


@pytest.mark.parametrize(
    'corrupt_png', [lambda png: png[:-200], lambda png: png[:900] + bytes([png[900] ^ 1]) + png[901:]]
)
def test_a_corrupt_face_is_named(tmp_path, listing, corrupt_png):
    prepare_store(listing, tmp_path / 'store')
    with closing(sqlite3.connect(next((tmp_path / 'store').glob('*.sqlite')))) as shard, shard:
        shard.create_function('corrupt_png', 1, corrupt_png)
        shard.execute('UPDATE faces SET png = corrupt_png(png) WHERE clip = 3')
    with pytest.raises(InputError, match=f'A face of {listing.clips[3].id} .* is corrupt'):
        FaceStore(tmp_path / 'store').read_face(3, 0, 0)


def test_an_internal_error_leaves_only_its_clip_pending(tmp_path, monkeypatch):
    write_video(tmp_path / 'set/a.mkv', make_panning_frames(make_portrait_frame(), 2))
    write_png(tmp_path / 'set/b.png', make_small_face(0)[0])
    flags = ['prepare', 'folder', tmp_path / 'set', '--label', 'fake', '--cropped', '--workers', 1, '--out']
    with monkeypatch.context() as patch:
        patch.setattr('av.open', functools.partial(av.open, no_such_argument=1))
        message = get_cli_error(*flags, tmp_path / 'store')
    assert 'a.mkv: ' in message and 'Please report it' in message and 'TypeError' in message
    with closing(sqlite3.connect(tmp_path / 'store/shard-0-of-1.sqlite')) as shard:
        assert shard.execute('SELECT outcome FROM clips').fetchall() == [('pending',), ('ok',)]
    run_cli(*flags, tmp_path / 'store')
    assert [(clip.outcome, clip.reason) for clip in FaceStore(tmp_path / 'store').iter_clips()] == [('ok', '')] * 2


@pytest.mark.parametrize(
    'path, uri',
    [
        (PureWindowsPath(r'\\server\share\a b'), 'file:////server/share/a%20b?mode=ro'),
        (PureWindowsPath(r'C:\data\a'), 'file:///C:/data/a?mode=ro'),
        (PurePosixPath('/data/a?'), 'file:///data/a%3F?mode=ro'),
        (PurePosixPath('/data/\udce9'), 'file:///data/%E9?mode=ro'),
    ],
)
def test_sqlite_is_given_no_host(path, uri):
    assert get_read_only_uri(path) == uri


def test_no_progress_bar_is_written_to_a_log(tmp_path, capsys):
    make_face_store(tmp_path, [(0,), (1,)])
    assert '\r' not in capsys.readouterr().err


def test_workers_resolve_relative_paths_in_the_current_directory(tmp_path, monkeypatch):
    for name in ('first', 'second'):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        clips = [Clip(f'{index}', 0, Path(f'{name}-{index}.png'), 'test') for index in range(2)]
        for clip in clips:
            write_png(clip.source, make_portrait_frame())
        prepared = prepare_store(Listing(name, clips, cropped=True), 'store', workers=2)
        assert [clip.outcome for clip in prepared.clips] == ['ok', 'ok']
