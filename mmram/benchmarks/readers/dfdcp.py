"""The preview of the Deepfake Detection Challenge."""

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import FAKE, Clip, Listing, Request
from mmram.benchmarks.readers.common import (
    MISSING_FILES_NOTE,
    find_subdirectory,
    format_name_notes,
    get_relative_path,
    read_records,
)
from mmram.errors import InputError
from mmram.utils.csv_io import LABEL_VALUES

TREE = """
ROOT/dataset.json
ROOT/original_videos/1003254/1003254_A_001.mp4
ROOT/method_A/1003254/1003254_A/1255229_1003254_A_001.mp4    and method_B
"""


@register_layout('dfdcp', tree=TREE, default_split='test')
def read_dfdcp(request: Request) -> Listing:
    dataset_directory = find_subdirectory(request.root, 'dfdc_preview_set', 'fb_dfd_release_0.1_final')
    metadata = dataset_directory / 'dataset.json'
    clips, missing = [], []
    for name, record in read_records(metadata).items():
        label, split = LABEL_VALUES.get(str(record.get('label')).lower()), record.get('set')
        if label is None or split not in ('train', 'test'):
            raise InputError(f'{metadata}: {name} needs a label (real, fake) and a set (train, test). Get it again.')
        top_directory, _, relative_path = name.replace('\\', '/').partition('/')
        candidates = (
            dataset_directory / top_directory / relative_path.lstrip('/'),
            dataset_directory / top_directory / 'videos' / relative_path.lstrip('/'),
        )  # SBI's users add videos/
        if path := next((candidate for candidate in candidates if candidate.is_file()), None):
            clips.append(
                Clip(get_relative_path(request.root, path), label, path, split, top_directory if label == FAKE else '')
            )
        elif request.includes(split=split, label=label):
            missing.append(name)
    return Listing('DFDCp', clips, f'dfdcp-{request.split}', notes=format_name_notes(MISSING_FILES_NOTE, missing))
