"""DFDC and its preview."""

import pytest

from mmram.benchmarks import FAKE, REAL
from mmram.errors import InputError

PART = 'c/dfdc_train_part_0'


@pytest.fixture
def dfdc(download):
    download.touch('a/aa.mp4', 'a/bb.mp4', 'b/videos/4000.mp4', f'{PART}/cc.mp4', f'{PART}/dd.mp4', 'test_videos/z.mp4')
    download.write('a/metadata.json', {'aa.mp4': {'is_fake': 0}, 'bb.mp4': {'is_fake': 1}})
    download.write('b/labels.csv', 'filename,label\n4000.mp4,1\n')
    train = {'cc.mp4': {'label': 'REAL', 'original': None}, 'dd.mp4': {'label': 'FAKE'}, 'gone.mp4': {'label': 'FAKE'}}
    download.write(f'{PART}/metadata.json', train)
    return download


def test_label_files_tell_the_splits_apart(dfdc):
    assert dfdc.read_column('label', 'dfdc') == {'a/aa.mp4': REAL, 'a/bb.mp4': FAKE}
    assert dfdc.read_column('label', 'dfdc', split='val') == {'b/videos/4000.mp4': FAKE}
    assert dfdc.read_column('label', 'dfdc', PART, split='train') == {'cc.mp4': REAL, 'dd.mp4': FAKE}
    with pytest.raises(InputError, match='Use --split train'):
        dfdc.read('dfdc', PART)


def test_kaggles_test_videos_are_not_the_test_set(dfdc):
    dfdc.write('test_videos/sample_submission.csv', 'filename,label\nz.mp4,0\n')
    with pytest.raises(InputError, match='Found no labels'):
        dfdc.read('dfdc', 'test_videos')


def test_nothing_is_skipped_silently(dfdc):
    dfdc.touch(f'{PART}/extra.mp4', 'sample/cc.mp4')
    dfdc.write('sample/metadata.json', {'cc.mp4': {'label': 'REAL'}})
    notes = dfdc.read('dfdc', split='train').notes
    assert [note.partition(': ')[2] for note in notes] == [f'{PART}/extra.mp4', 'sample/cc.mp4', 'gone']


def test_the_subset_is_used_only_when_requested(dfdc):
    subset = dfdc.write('a/dfdc_all_vids.txt', 'bb\r\nunknown\r\n')
    assert dfdc.read('dfdc').protocol == 'dfdc-test'
    listing = dfdc.read('dfdc', subset=subset)
    assert ([clip.id for clip in listing.clips], listing.protocol) == (['a/bb.mp4'], 'dfdc-test-3215')
    assert 'not in the test set (1): unknown' in listing.notes[0]
    with pytest.raises(InputError, match='selects from the test set'):
        dfdc.read('dfdc', subset=subset, split='train')


@pytest.mark.parametrize(
    ('name', 'content', 'message'),
    [
        ('labels.csv', 'filename,label\naa.mp4,1\n', 'line 2: aa.mp4 has the other label'),
        ('metadata.json', {'aa.mp4': {}}, 'neither is_fake'),
        ('metadata.json', ['aa.mp4'], 'not a JSON object'),
    ],
)
def test_invalid_label_files_are_rejected(dfdc, name, content, message):
    dfdc.write(f'a/{name}', content)
    with pytest.raises(InputError, match=message):
        dfdc.read('dfdc')


def test_the_preview_is_opened_by_its_keys(download):
    real, fake, moved = 'original_videos/1/1_A_001.mp4', 'method_A/1/1_A/2_1_A_001.mp4', 'method_B/videos/1/1_A/3.mp4'
    download.touch(real, fake, moved)
    records = {name: {'label': 'fake', 'set': 'test'} for name in (fake, 'method_B/1/1_A/3.mp4', 'method_B/gone.mp4')}
    download.write('dataset.json', {**records, real: {'label': 'real', 'set': 'train'}})
    assert download.read_column('method', 'dfdcp') == {fake: 'method_A', moved: 'method_B'}
    assert download.read_column('label', 'dfdcp', split='train') == {real: REAL}
    assert 'method_B/gone.mp4' in download.read('dfdcp').notes[0]
    download.write('dataset.json', {real: {'label': 'real'}})
    with pytest.raises(InputError, match='needs a label'):
        download.read('dfdcp')


def test_a_train_part_without_its_metadata_is_named(dfdc):
    dfdc.touch('c/dfdc_train_part_1/ee.mp4')
    assert any('c/dfdc_train_part_1' in note for note in dfdc.read('dfdc', split='train').notes)
