"""The folder and csv layouts."""

import errno
import os

import pytest

from mmram.benchmarks import FAKE, REAL
from mmram.errors import InputError


def test_directory_labels_come_from_full_names_below_the_root(download):
    download.touch('real/not_fake/a.mp4', 'set/Fake/a.JPG', 'really/b.mp4', 'real/c.xyz', 'real/._a.mp4', '.DS_Store')
    assert download.read_column('label', 'folder') == {'real/not_fake/a.mp4': REAL, 'set/Fake/a.JPG': FAKE}
    listing = download.read('folder')
    assert listing.dataset == 'deepfake_data'
    assert [note.partition(' (')[2] for note in listing.notes] == [
        '1): real/c.xyz',
        '2): .DS_Store, real/._a.mp4',
        '1): really/b.mp4',
    ]


def test_a_plain_directory_needs_a_label(download):
    download.touch('ann/a.jpg')
    assert download.read_column('label', 'folder', label=REAL) == {'ann/a.jpg': REAL}
    with pytest.raises(InputError, match='Add --label'):
        download.read('folder')


def test_the_label_flag_never_overrules_a_directory(download):
    download.touch('fake/a.mp4', 'loose.mp4')
    for subdirectory, message in ('', 'no real clips'), ('fake', 'contradicts --label'):
        with pytest.raises(InputError, match=message):
            download.read('folder', subdirectory, label=REAL)
    download.touch('real/a.mp4')
    assert download.read_column('label', 'folder', label=REAL) == {'real/a.mp4': REAL}


def test_a_file_under_both_labels_is_rejected(download):
    download.touch('real/fake/a.mp4')
    with pytest.raises(InputError, match='under both'):
        download.read('folder')


@pytest.mark.parametrize(('split', 'expected_split'), [(None, ''), ('all', ''), ('train', 'train'), ('test', 'test')])
def test_the_split_flag_marks_clips_that_have_none(download, split, expected_split):
    download.touch('real/a.mp4')
    download.write('list.csv', 'path,label\nreal/a.mp4,0\n')
    assert download.read_column('split', 'folder', split=split) == {'real/a.mp4': expected_split}
    assert download.read_column('split', 'csv', 'list.csv', split=split) == {'real/a.mp4': expected_split}


def test_merging_split_directories_is_noted(download):
    download.touch('train/real/a.mp4', 'test/real/a.mp4')
    assert 'test and train are read as one set' in download.read('folder').notes[0]


def test_csv_as_a_spreadsheet_saves_it(download):
    download.touch('v/a.mp4', 'v/b.mp4')
    download.write(
        'l.csv', '\ufeffMine\r\nPath;Label;Split;Method\r\nv\\a.mp4;REAL;Train;\r\n;;;\r\n./v/b.mp4;1;test;X'
    )
    clips = download.read('csv', 'l.csv').clips
    assert [(clip.id, clip.label, clip.split, clip.method) for clip in clips] == [
        ('v/a.mp4', REAL, 'train', ''),
        ('v/b.mp4', FAKE, 'test', 'X'),
    ]
    assert all(clip.source.exists() for clip in clips)


def test_csv_rows_keep_their_own_split(download):
    download.touch('a.mp4', 'b.mp4', 'c.mp4')
    download.write('l.csv', 'path,label,split\na.mp4,0,train\nb.mp4,0,test\nc.mp4,0,\n')
    assert download.read_column('split', 'csv', 'l.csv') == {'a.mp4': 'train', 'b.mp4': 'test', 'c.mp4': ''}
    assert download.read_column('split', 'csv', 'l.csv', split='test') == {'b.mp4': 'test'}


def test_csv_keeps_a_missing_file_and_orders_frames(download):
    download.touch('v/frame10.png', 'v/frame9.png')
    download.write('l.csv', 'path,label,set\nv,0,test\ngone.mp4,1,test\n')
    listing = download.read('csv', 'l.csv')
    assert [clip.id for clip in listing.clips] == ['gone.mp4', 'v']
    assert [still.file.name for still in listing.clips[1].source] == ['frame9.png', 'frame10.png']
    assert listing.notes == ['Not on disk, so unreadable (1): gone.mp4 (line 3)', 'Columns not used (1): set']


@pytest.mark.parametrize(
    ('rows', 'message'),
    [
        ('a.mp4,0,\n./a.mp4,1,', 'line 3: a.mp4 is on line 2'),
        ('a.mp4,maybe,', 'line 2: the label'),
        ('a.mp4,0,holdout', 'line 2: the split'),
        (',0,', 'line 2: the path'),
        ('.,0,', 'line 2: the directory'),
        ('b.mp4,0,', 'None of the files'),
        ('', 'Found no clips'),
    ],
)
def test_invalid_csv_rows_are_rejected(download, rows, message):
    download.touch('a.mp4')
    download.write('l.csv', f'path,label,split\n{rows}')
    with pytest.raises(InputError, match=message):
        download.read('csv', 'l.csv')


@pytest.mark.parametrize(('real', 'fake'), [('0_real', '1_fake'), ('real', 'fakes'), ('Real videos', 'fake-videos')])
def test_class_directories_as_people_name_them(download, real, fake):
    download.touch(f'{real}/a.mp4', f'{fake}/a.mp4')
    assert download.read_column('label', 'folder') == {f'{real}/a.mp4': REAL, f'{fake}/a.mp4': FAKE}
    assert download.read_column('label', 'folder', label=REAL) == {f'{real}/a.mp4': REAL}


def test_the_label_flag_does_not_call_a_directory_of_deepfakes_real(download):
    download.touch('camera/a.mp4', 'my deepfakes v2/a.mp4')
    with pytest.raises(InputError, match='my deepfakes v2'):
        download.read('folder', label=REAL)


def test_a_class_directory_that_is_a_broken_link_is_named(download):
    download.touch('real/a.mp4')
    (download.root / 'fake').symlink_to('/unmounted/fakes')
    with pytest.raises(InputError, match='fake is a broken link to /unmounted/fakes'):
        download.read('folder')


def test_rarer_suffixes_are_media(download):
    download.touch('real/a.m2ts', 'real/b.VOB', 'real/c.heif', 'real/d.ogv')
    assert len(download.read('folder').clips) == 4


def test_a_invalid_entry_is_noted_and_affects_no_other(download, monkeypatch):
    download.touch('real/a.mp4', 'real/locked/b.mp4', 'fake/a.mp4')
    (download.root / 'real/loop').symlink_to('loop')
    (download.root / 'real/up').symlink_to('..')
    scandir, denied = os.scandir, ['locked']

    def deny_listing(path):  # permissions do not stop root
        if path.name in denied:
            raise PermissionError(errno.EACCES, 'Permission denied', str(path))
        return scandir(path)

    monkeypatch.setattr(os, 'scandir', deny_listing)
    listing = download.read('folder')
    assert [clip.id for clip in listing.clips] == ['fake/a.mp4', 'real/a.mp4']
    assert [note.rpartition(': ')[2] for note in listing.notes] == ['real/loop', 'real/locked', 'real/up']
    denied.append('fake')
    with pytest.raises(InputError, match='fake: Permission denied'):
        download.read('folder')


def test_the_directory_below_fake_names_the_method(download):
    methods = {'fake/SimSwap/x/a.mp4': 'SimSwap', 'fake/test/Wav2Lip.mp4': '', 'fake/a.mp4': '', 'real/ann/a.mp4': ''}
    download.touch(*methods)
    assert download.read_column('method', 'folder') == methods


@pytest.mark.parametrize(('stored', 'listed'), [('caf\xe9.mp4', 'cafe\u0301.mp4'), ('cafe\u0301.mp4', 'caf\xe9.mp4')])
def test_csv_paths_match_in_either_unicode_form(download, stored, listed):
    download.touch(stored)
    download.write('l.csv', f'path,label\n{listed},real\n')
    listing = download.read('csv', 'l.csv')
    assert listing.clips[0].source.samefile(download.root / stored) and not listing.notes
