"""WildDeepfake and DeepFakeFace, which are read inside their archives or unpacked."""

import zipfile

import pytest

from mmram.benchmarks import FAKE, REAL
from mmram.errors import InputError
from mmram.media.sources import ArchiveMember, Still

PHOTO = '00/100_1950-01-01_1990.jpg'


@pytest.mark.parametrize('mode', ['w', 'w:gz'])
def test_wdf_gives_a_clip_for_each_sequence(download, mode):
    frames = ['./1/fake/7/100.png', './1/fake/7/99.png', './1/fake/8/5.png', './1/fake/8/._5.png', './1/.DS_Store']
    archive = download.write_tar('deepfake_in_the_wild/fake_test/1.tar.gz', *frames, mode=mode)
    download.write_tar('deepfake_in_the_wild/real test/1.tar.gz', './1/real/7/0.png', mode=mode)
    download.write_tar('deepfake_in_the_wild/real_train/1.tar.gz', './1/real/7/0.png', mode=mode)
    assert download.read_column('label', 'wdf', 'deepfake_in_the_wild') == {
        'fake_test/1/fake/7': FAKE,
        'fake_test/1/fake/8': FAKE,
        'real test/1/real/7': REAL,
    }
    listing = download.read('wdf')
    assert (listing.cropped, listing.protocol, listing.notes) == (True, 'wdf-test', [])
    assert listing.clips[0].source == (
        Still(99, ArchiveMember(archive, frames[1])),
        Still(100, ArchiveMember(archive, frames[0])),
    )


def test_wdf_extracted_beside_its_archive_counts_once(download):
    download.write_tar('fake_test/1.tar.gz', './1/fake/7/3.png')
    download.touch('fake_test/1/fake/7/3.png', 'fake_test/2.tar.gz.part')
    frame = Still(3, download.root / 'fake_test/1/fake/7/3.png')
    assert download.read_column('source', 'wdf') == {'fake_test/1/fake/7': (frame,)}
    assert '2.tar.gz.part' in download.read('wdf').notes[0]


@pytest.mark.parametrize(('mode', 'size'), [('w', 0), ('w', 512), ('w', 700), ('w:gz', 90)])
def test_a_truncated_archive_is_rejected(download, mode, size):
    archive = download.write_tar('fake_test/1.tar.gz', '1/fake/7/0.png', '1/fake/7/1.png', mode=mode)
    archive.write_bytes(archive.read_bytes()[:size])
    with pytest.raises(InputError, match='Download it again'):
        download.read('wdf')


def test_dff_tells_same_named_photos_apart(download):
    download.touch(f'wiki/{PHOTO}', f'insight/{PHOTO}')
    with zipfile.ZipFile(download.root / 'text2img.zip', 'w') as archive:
        archive.writestr(f'text2img/{PHOTO}', '')
        archive.writestr('__MACOSX/text2img/x.jpg', '')
    listing = download.read('dff')
    assert [(clip.id, clip.label, clip.method, clip.split) for clip in listing.clips] == [
        (f'insight/{PHOTO}', FAKE, 'insight', 'test'),
        (f'text2img/{PHOTO}', FAKE, 'text2img', 'test'),
        (f'wiki/{PHOTO}', REAL, '', 'test'),
    ]
    assert listing.clips[1].source == (Still(0, ArchiveMember(download.root / 'text2img.zip', f'text2img/{PHOTO}')),)
    assert (listing.protocol, listing.notes) == ('dff', ['Subsets not on disk (1): inpainting'])
    assert download.read('dff', methods=('insight',)).protocol == 'dff:insight'


def test_a_corrupt_zip_is_rejected(download):
    download.write('wiki.zip', 'version https://git-lfs.github.com/spec/v1')
    with pytest.raises(InputError, match=r'wiki\.zip is corrupt'):
        download.read('dff')
