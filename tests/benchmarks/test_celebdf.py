import pytest

from mmram.benchmarks import FAKE, REAL
from mmram.errors import InputError

LIST = 'List_of_testing_videos.txt'
YOUTUBE, SWAP, CELEB = 'YouTube-real/00170.mp4', 'Celeb-synthesis/id1_id0_0007.mp4', 'Celeb-real/id1_0007.mp4'


def test_one_is_real_and_the_rest_is_train(download):
    download.touch(YOUTUBE, SWAP, CELEB)
    download.write(LIST, f'1 {YOUTUBE}\n1 Celeb-real/gone.mp4\n0 {SWAP}')
    assert download.read_column('label', 'celebdf') == {YOUTUBE: REAL, SWAP: FAKE}
    assert download.read_column('label', 'celebdf', split='train') == {CELEB: REAL}
    listing = download.read('celebdf')
    assert (listing.dataset, listing.protocol) == ('CDF', 'celebdf-v2-test')
    assert 'gone.mp4' in listing.notes[0]
    assert 'official list has 518' in listing.notes[1]


def test_a_rearranged_copy_still_matches_the_list(download):
    download.touch('Youtube-real/videos/00170.mp4')
    download.write(LIST, '\ufeff1 YouTube-real\\00170.mp4\r\n\r\n')
    assert download.read_column('split', 'celebdf') == {'Youtube-real/videos/00170.mp4': 'test'}


@pytest.mark.parametrize(('text', 'message'), [(f'1 {SWAP}', '1 is real'), (SWAP, 'line 1'), ('', 'missing or empty')])
def test_a_invalid_list_is_rejected(download, text, message):
    download.touch(SWAP)
    download.write(LIST, text)
    with pytest.raises(InputError, match=message):
        download.read('celebdf')


def test_without_the_list_nothing_can_be_trained_on(download):
    download.touch(CELEB)
    assert download.read_column('split', 'celebdf', split='all') == {CELEB: 'test'}


def test_v1_is_known_by_its_lists_length(download):
    download.touch('YouTube-real/00000.mp4')
    download.write(LIST, '\n'.join(f'1 YouTube-real/{number:05}.mp4' for number in range(100)))
    listing = download.read('celebdf')
    assert (listing.dataset, listing.protocol) == ('CDFv1', 'celebdf-v1-test')


def test_v3_is_matched_by_full_path(download):
    listed, other = (f'Celeb-synthesis/FaceSwap/{method}/id1_id0_0007.mp4' for method in ('Celeb-DF', 'SimSwap'))
    download.touch(listed, other)
    download.write(LIST, f'0 {listed.replace("Celeb-DF", "Celeb-DF-v2")}')
    assert download.read_column('method', 'celebdf') == {listed: 'Celeb-DF-v2'}
    assert download.read('celebdf').protocol == 'celebdf-v3-test'
