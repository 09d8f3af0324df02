"""FF++, and DFD, which shares its root."""

from collections import Counter

import pytest

from mmram.benchmarks import FAKE, REAL, get_expected_counts
from mmram.errors import InputError

METHODS = ('Deepfakes', 'Face2Face', 'FaceSwap', 'NeuralTextures')
PAIRS = ('000_003', '003_000', '001_002', '002_001')
ACTOR = 'original_sequences/actors/c23/videos/01__meeting_serious.mp4'
SWAP = 'manipulated_sequences/DeepFakeDetection/c23/videos/01_02__meeting_serious__YVGY8LOK.mp4'


@pytest.fixture
def ffpp(download):
    for pair in PAIRS:
        download.touch(f'original_sequences/youtube/c23/videos/{pair[:3]}.mp4')
        for method in (*METHODS, 'FaceShifter'):
            download.touch(*(f'manipulated_sequences/{method}/{q}/videos/{pair}.mp4' for q in ('c23', 'c40', 'masks')))
    download.touch(ACTOR, SWAP, SWAP.replace('c23', 'masks'), 'original_sequences/youtube/c23/videos/tmpx1y2')
    download.write('splits/test.json', [['000', '003']])
    download.write('splits/train.json', [['001', '002']])
    return download


def test_the_default_is_four_methods_of_the_test_split_in_c23(ffpp):
    listing = ffpp.read('ffpp')
    assert (listing.dataset, listing.protocol, listing.notes) == ('FF++', 'ffpp-c23-test', [])
    assert Counter((clip.label, clip.method) for clip in listing.clips) == {
        (REAL, ''): 2,
        **{(FAKE, method): 2 for method in METHODS},
    }
    assert {clip.source.stem for clip in listing.clips} == {'000', '003', '000_003', '003_000'}
    assert all('/c23/' in clip.id for clip in listing.clips)


def test_the_training_reals_are_a_full_protocol(ffpp):
    listing = ffpp.read('ffpp', split='train', label=REAL)
    assert [(clip.source.stem, clip.split) for clip in listing.clips] == [('001', 'train'), ('002', 'train')]
    assert get_expected_counts(listing.protocol) == (720, 0)


def test_methods_and_quality(ffpp):
    listing = ffpp.read('ffpp', methods=('faceshifter',), quality='c40')
    assert (listing.dataset, listing.protocol) == ('FF++-c40', 'ffpp-c40-test:FaceShifter')
    assert listing.notes == ['Listed, but not on disk (2): youtube/000, youtube/003']
    with pytest.raises(InputError, match='Choose from Deepfakes'):
        ffpp.read('ffpp', methods=('DeepFakeDetection',))
    with pytest.raises(InputError, match='no raw videos'):
        ffpp.read('ffpp', quality='raw')


def test_without_split_files_nothing_can_be_trained_on(ffpp, tmp_path):
    assert set(ffpp.read_column('split', 'ffpp', split='all').values()) == {'train', 'test'}
    elsewhere = (ffpp.root / 'splits').rename(tmp_path / 'splits')
    assert Counter(ffpp.read_column('split', 'ffpp', split='all').values()) == {'test': 20}
    with pytest.raises(InputError, match='does not fetch the split files'):
        ffpp.read('ffpp')
    assert len(ffpp.read('ffpp', metadata=elsewhere).clips) == 10


@pytest.mark.parametrize(
    ('content', 'message'), [([['000', '003']], 'in both'), ([[1, 2]], 'list of pairs'), ('<html>', 'not valid JSON')]
)
def test_invalid_split_files_are_rejected(ffpp, content, message):
    ffpp.write('splits/train.json', content)
    with pytest.raises(InputError, match=message):
        ffpp.read('ffpp')


def test_an_old_tree_of_extracted_frames_in_its_only_quality(download):
    download.touch('original_sequences/c0/images/000/0000.png', 'original_sequences/c0/images/000/0001.png')
    listing = download.read('ffpp', split='all')
    assert listing.protocol == 'ffpp-raw-all'
    assert [still.index for still in listing.clips[0].source] == [0, 1]


def test_kaggles_repack_gives_ffpp_but_not_dfd(download):
    names = ['Deepfakes/000_003.mp4', 'original/000.mp4', 'DeepFakeDetection/01_02__a__B.mp4', 'original/001.mp4']
    download.touch(*(f'FaceForensics++_C23/{name}' for name in names))
    download.write('FaceForensics++_C23/test.json', [['000', '003']])
    assert download.read_column('label', 'ffpp', 'FaceForensics++_C23') == {names[0]: FAKE, names[1]: REAL}
    assert len(download.read('ffpp').clips) == 2
    with pytest.raises(InputError, match='no DFD reals'):
        download.read('dfd')


def test_dfd_is_for_testing_only(ffpp):
    assert ffpp.read_column('label', 'dfd') == {ACTOR: REAL, SWAP: FAKE}
    assert ffpp.read_column('split', 'dfd', split='all') == {ACTOR: 'test', SWAP: 'test'}
    with pytest.raises(InputError, match='no train clips'):
        ffpp.read('dfd', split='train')
