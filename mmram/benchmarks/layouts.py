"""The registry of dataset readers, and their shared request validation, listing validation and filtering."""

import textwrap
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from pathlib import Path

from mmram.benchmarks.listing import CLASSES, FAKE, REAL, SPLITS, Clip, LayoutError, Listing, Request
from mmram.benchmarks.protocols import get_expected_counts, narrow_protocol
from mmram.errors import InputError
from mmram.utils.fileio import escape_path

Reader = Callable[[Request], Listing]


@dataclass(frozen=True)
class Layout:
    reader: Reader
    tree: str
    options: Collection[str]
    default_split: str | None


LAYOUTS: dict[str, Layout] = {}


def register_layout(
    name: str, *, tree: str, options: Collection[str] = (), default_split: str | None = None
) -> Callable[[Reader], Reader]:
    """Register a reader. It may return clips of any split and label: `read_layout` filters them.

    Args:
        tree: The expected directory tree, shown in the error for a wrong root.
        options: The fields of `Request` that it supports, besides root, split and label. Others are rejected.
        default_split: The split that is requested if the user specifies none.
    """

    def register(reader: Reader) -> Reader:
        if name in LAYOUTS:
            raise InputError(f'There is a layout named {name!r} already. Register yours under another name.')
        LAYOUTS[name] = Layout(reader, textwrap.dedent(tree).strip('\n'), options, default_split)
        return reader

    return register


def read_layout(name: str, request: Request) -> Listing:
    """Return the requested clips, sorted by id. Raise `InputError` if there is none."""
    if name not in LAYOUTS:
        raise InputError(f'There is no layout {name!r}. Choose from {", ".join(LAYOUTS)}, or --import your own.')
    layout = LAYOUTS[name]
    _check_request(name, request)
    # Readers use the root's name. A symbolic link is not resolved, since the user chose its name.
    root = request.root.resolve() if request.root.name == '..' else request.root.absolute()
    request = replace(request, root=root, split=request.split or layout.default_split)
    try:
        if not root.exists():
            raise LayoutError(f'{root} does not exist.')
        return _filter_listing(_validate_listing(name, layout.reader(request)), request)
    except (LayoutError, FileNotFoundError, NotADirectoryError) as error:
        cause = f'{error.filename}: {error.strerror}.' if isinstance(error, OSError) else error
        raise InputError(f'{cause}\nThe {name} layout expects:\n{textwrap.indent(layout.tree, "    ")}') from None
    except OSError as error:
        raise InputError(f'Cannot read {error.filename or root}: {error.strerror or error}.') from None


def require_split(request: Request, available_splits: set[str]) -> None:
    """Raise `LayoutError` if a dataset has clips, but none in the requested split."""
    if available_splits and not any(request.includes(split=split) for split in available_splits):
        choices = ' or '.join(f'--split {split}' for split in (*sorted(available_splits), 'all'))
        raise LayoutError(f'{request.root} has no {request.split} clips. Use {choices}.')


def _check_request(name: str, request: Request) -> None:
    if request.split not in (None, 'all', *SPLITS):
        raise InputError(f'There is no split {request.split!r}. Choose from {", ".join(SPLITS)} and all.')
    supported_options = {'root', 'split', 'label', *LAYOUTS[name].options}
    for option in (field.name for field in fields(request)):
        if option not in supported_options and getattr(request, option) is not None:
            supporting_layouts = ', '.join(other for other, layout in LAYOUTS.items() if option in layout.options)
            raise InputError(
                f'The {name} layout does not take --{option}, which is for {supporting_layouts}. Remove it.'
            )


def _validate_listing(name: str, listing: Listing) -> Listing:
    """Return the listing sorted, with valid Unicode names. A user's reader is validated like a built-in one."""
    if not isinstance(listing, Listing):
        raise InputError(f'The {name} reader returned {type(listing).__name__}. It must return a Listing.')
    clips = []
    for clip in listing.clips:
        if problem := _find_clip_problem(clip):
            raise InputError(f'The {name} reader returned {clip!r:.300}, but {problem}.')
        clips.append(replace(clip, id=escape_path(clip.id), label=int(clip.label), method=escape_path(clip.method)))
    clips.sort(key=lambda clip: clip.id)
    for clip, next_clip in pairwise(clips):
        if clip.id == next_clip.id:
            raise InputError(f'The {name} reader gave two clips the id {clip.id!r}. Each needs an id of its own.')
    return replace(listing, dataset=escape_path(listing.dataset), clips=clips, notes=[*map(escape_path, listing.notes)])


def _find_clip_problem(clip: Clip) -> str:
    """Return the requirement that ``clip`` violates, or ''."""
    if not isinstance(clip, Clip) or not isinstance(clip.id, str) or not clip.id:
        return 'each clip must be a Clip whose id is a non-empty string'
    if clip.label not in (REAL, FAKE):
        return 'a label must be REAL (0) or FAKE (1)'
    if clip.split not in ('', *SPLITS):
        return f'a split must be {", ".join(SPLITS)} or empty'
    if not isinstance(clip.source, Path | tuple) or not clip.source:
        return 'a source must be a Path or a non-empty tuple of Still'
    return ''


def _filter_listing(listing: Listing, request: Request) -> Listing:
    clips, protocol = listing.clips, listing.protocol
    if request.split in SPLITS:
        require_split(request, {clip.split or request.split for clip in clips})
        clips = [replace(clip, split=request.split) for clip in clips if clip.split in ('', request.split)]
    if request.label is not None:
        clips = [clip for clip in clips if clip.label == request.label]
        if protocol and get_expected_counts(
            class_protocol := narrow_protocol(protocol, CLASSES[request.label])
        ) != get_expected_counts(protocol):
            protocol = class_protocol
    if not clips:
        description = 'clips' if request.label is None else f'{CLASSES[request.label]} clips'
        raise LayoutError('\n'.join([f'Found no {description} in {request.root}.', *listing.notes]))
    return replace(listing, clips=clips, protocol=protocol)
