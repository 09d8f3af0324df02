"""FFHQ and VoxCeleb2."""

import zipfile

import pytest

from mmram.benchmarks import REAL
from mmram.errors import InputError

FIRST, LAST = 'images1024x1024/59000/59999.png', 'images1024x1024/60000/60000.png'


def test_ffhq_takes_one_version_of_each_face(download):
    download.touch(FIRST, LAST, 'images1024x1024/LICENSE.txt', 'thumbnails128x128/59000/59999.png', 'ffhq-teaser.png')
    assert download.read_column('split', 'ffhq') == {FIRST: 'test', LAST: 'test'}
    assert download.read_column('split', 'ffhq', split='all') == {FIRST: 'train', LAST: 'val'}
    assert download.read('ffhq', label=REAL).protocol == 'ffhq'
    assert download.read('ffhq', 'thumbnails128x128').protocol == 'ffhq+thumbnails'


def test_ffhq_mirrors(download):
    download.write_tar('tars/00000.tar', '00001.webp')
    download.touch('flat/00001.jpg', 'flat/cover.jpg')
    assert [*download.read_column('label', 'ffhq', 'tars')] == ['00000.tar/00001.webp']
    assert [*download.read_column('label', 'ffhq', 'flat')] == ['00001.jpg']
    download.touch('small/00001.jpg')
    with pytest.raises(InputError, match='the same face'):
        download.read('ffhq')


def test_voxceleb2_finds_speakers_at_any_depth(download):
    dev, tests = 'dev/mp4/id00012/x/00001.mp4', ['mp4/id00017/-y/00001.mp4', 'mp4/id00017/z/00001.mp4']
    download.touch(dev, *tests, 'dev/aac/id00012/x/00001.m4a')
    assert [*download.read_column('label', 'voxceleb2')] == tests
    assert download.read_column('split', 'voxceleb2', split='train') == {dev: 'train'}
    with pytest.raises(InputError, match='no test clips'):
        download.read('voxceleb2', 'dev/mp4')


def test_voxceleb2_metadata_splits_a_merged_tree(download):
    download.touch('mp4/id00012/x/00001.mp4', 'mp4/id00017/y/00001.mp4')
    header = '\ufeffVoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set \n'
    download.write('vox2_meta.csv', f'{header}id00012 ,n000012 ,m ,dev \nid00017 ,n000017 ,m ,test \n')
    assert [*download.read_column('split', 'voxceleb2', split='all').values()] == ['train', 'test']


def test_ffhqs_official_archives_are_read_without_extraction(download):
    for name in ('images1024x1024', 'thumbnails128x128'):
        with zipfile.ZipFile(download.write(f'zips/{name}.zip'), 'w') as archive:
            for member in ('59000/59999.png', '60000/60000.png', 'LICENSE.txt'):
                archive.writestr(f'{name}/{member}', b'')
    splits = download.read_column('split', 'ffhq', split='all')
    assert splits == {f'zips/images1024x1024.zip/{FIRST}': 'train', f'zips/images1024x1024.zip/{LAST}': 'val'}
    assert download.read('ffhq', 'zips').protocol == 'ffhq'
    assert download.read('ffhq', 'zips/thumbnails128x128.zip').protocol == 'ffhq+thumbnails'
