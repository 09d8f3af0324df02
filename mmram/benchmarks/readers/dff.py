"""DeepFakeFace, in its zip files or unpacked. It has no splits: every photo is a test photo."""

from pathlib import Path

from mmram.benchmarks.layouts import register_layout
from mmram.benchmarks.listing import FAKE, REAL, Clip, Listing, Request
from mmram.benchmarks.protocols import DFF_METHODS, narrow_protocol
from mmram.benchmarks.readers.archives import list_archive_images
from mmram.benchmarks.readers.common import format_name_notes, get_relative_path, select_methods
from mmram.media.sources import IMAGE_SUFFIXES, ClipSource, Still, find_media

TREE = """
ROOT/wiki.zip, text2img.zip, inpainting.zip, insight.zip
ROOT/wiki/00/10049200_1891-09-16_1958.jpg    and the other three, if unpacked
"""


@register_layout('dff', tree=TREE, options=('methods',))
def read_dff(request: Request) -> Listing:
    methods = select_methods(request.methods or DFF_METHODS, DFF_METHODS)
    clips, missing = [], []
    for subset, label in {'wiki': REAL, **dict.fromkeys(methods, FAKE)}.items():
        if not request.includes(label=label):
            continue
        photos = _list_photos(request.root, subset)
        clips += [Clip(name, label, source, 'test', subset if label == FAKE else '') for name, source in photos.items()]
        if not photos:
            missing.append(subset)
    protocol = narrow_protocol('dff', *(() if methods == DFF_METHODS else methods))
    return Listing('DFF', clips, protocol, notes=format_name_notes('Subsets not on disk', missing))


def _list_photos(root: Path, subset: str) -> dict[str, ClipSource]:
    """Return a subset's photos by id. An id begins with the subset, since fakes reuse the real photos' names."""
    directory, archive = root / subset, root / f'{subset}.zip'
    unpacked = find_media(directory, IMAGE_SUFFIXES) if directory.is_dir() else []
    if unpacked or not archive.exists():
        return {get_relative_path(root, path): path for path in unpacked}
    return {
        f'{subset}/{str(name).removeprefix(f"{subset}/")}': (Still(0, member),)
        for name, member in list_archive_images(archive).items()
    }
