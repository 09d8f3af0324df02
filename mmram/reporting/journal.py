"""The journal of a scan: a line for each finished input, so that the same command resumes where it stopped."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, TypedDict

from pydantic import TypeAdapter, ValidationError

from mmram.errors import InputError, ReasonCode
from mmram.reporting.images import ReportImages
from mmram.reporting.migrations import migrate_result, migrate_settings
from mmram.reporting.results import Result, create_empty_result
from mmram.reporting.text import get_outcome
from mmram.utils.fileio import (
    acquire_lock,
    atomic_write,
    compute_sha256,
    escape_path,
    read_json,
    write_bytes,
    write_json,
)

VERSION = 1
NEAR_MISS_SUSPICION = 0.4
SCAN_FILE, _RESULTS_PATTERN, _IMAGES_DIRECTORY = 'scan.json', 'results*.jsonl', 'pictures'
_JOURNAL_FILE_PATTERN = re.compile(
    r'scan\.json|results(-\d+-of-\d+)?\.(jsonl|pending\.json)|\.(scan|results(-\d+-of-\d+)?)\.lock'
    r'|pictures/[0-9a-f]{64}\.json|(pictures/)?\.draft-.*'
)
_LOCK_TIMEOUT = 60  # seconds, for another shard to finish writing the settings
# These causes say nothing about the file's content, so the input is tried again.
_TRANSIENT_CODES = (ReasonCode.NOT_FOUND, ReasonCode.INACCESSIBLE, ReasonCode.NO_MEDIA, ReasonCode.INTERNAL_ERROR)


class FileState(NamedTuple):
    """A file as it was before it was read."""

    path: str  # see `get_input_key`
    stamp: list[int]  # size, mtime and ctime; empty if the file was missing, or changed while it was read


class JournalEntry(NamedTuple):
    key: str  # see `get_input_key`
    result: Result
    images: ReportImages


class _Line(NamedTuple):
    offset: int
    stamp: list[int]
    sha256: str | None
    is_transient: bool
    is_readable: bool


class _Manifest(TypedDict):
    """The inputs that had no result when a shard last started."""

    model: str
    inputs: dict[str, str]  # names by key


def get_input_key(path: str | Path) -> str:
    """Return the absolute path that identifies an input. Links are not resolved: each is an input of its own."""
    return escape_path(os.path.abspath(path))  # noqa: PTH100


def read_file_state(path: Path) -> FileState:
    stamp = []
    with suppress(OSError):
        stamp = [(status := path.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns]
    return FileState(get_input_key(path), stamp)


def is_journal_file(key: str, directory: Path) -> bool:
    """Return whether the input with this key is one of the files that a scan keeps in ``directory``."""
    prefix = get_input_key(directory).rstrip(os.sep) + os.sep
    return key.startswith(prefix) and bool(_JOURNAL_FILE_PATTERN.fullmatch(key.removeprefix(prefix)))


def create_pending_result(path: str | None, model: str, reason: str = 'the scan has not reached this input') -> Result:
    """Return the placeholder that stands for an input in the outputs of an unfinished scan."""
    return create_empty_result(path, model) | {'status': 'pending', 'reason': reason, 'reason_code': ReasonCode.PENDING}


class Journal:
    """The results of one shard, open for appending."""

    def __init__(self, path: Path, file: IO[bytes], lines: dict[str, _Line]) -> None:
        self._path, self._file, self._lines = path, file, lines

    def read_result(self, path: Path) -> tuple[Result, ReportImages] | None:
        """Return the stored result of an input, or None if it has to be scored."""
        if not (line := self._lines.get(get_input_key(path))):
            return None
        result = _parse_line(_read_line(self._file, line.offset))[1]
        return result, _read_images(self._path.parent, result)

    def add(self, path: Path, state: FileState, result: Result, images: ReportImages) -> None:
        """Append a result. ``state`` is that of ``path`` before it was read."""
        if read_file_state(path) != state:  # the result and its hash may describe different bytes
            state = state._replace(stamp=[])
        if images.thumbnails and should_keep_images(result):
            write_bytes(
                _get_images_path(self._path.parent, result), _get_adapter(ReportImages).dump_json(images, by_alias=True)
            )
        text, offset = (
            (json.dumps({**result, 'file': state._asdict()}) + '\n').encode(),
            self._file.seek(0, os.SEEK_END),
        )
        try:
            while text:  # a disk that fills up accepts a partial write, and fails only the next one
                text = text[os.write(self._file.fileno(), text) :]
        except OSError as error:
            self._file.truncate(offset)
            hint = 'Finished results are kept: the same command resumes from there'
            raise OSError(
                error.errno, f'{escape_path(self._path)} cannot be written: {error.strerror}. {hint}'
            ) from None
        self._lines[state.path] = _summarize_line(offset, state, result)


def should_keep_images(result: Result) -> bool:
    """Return whether the journal stores this input's images: it is flagged, declared generated, or a near miss."""
    return (result['suspicion'] or 0) >= NEAR_MISS_SUSPICION or get_outcome(result) == 'declared'


@contextmanager
def open_journal(
    directory: Path,
    shard: tuple[int, int],
    settings: Mapping[str, Any],
    model_name: str,
    inputs: Collection[Path],
    roots: Collection[str],
) -> Iterator[Journal]:
    """Open the journal of one shard, and record which inputs it has yet to score.

    Args:
        settings: All that decides a result. They must equal those of earlier runs in ``directory``.
        inputs: The entries that this run covers.
        roots: The paths that the user named. An entry below one that is no longer in ``inputs`` is no longer pending.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with acquire_lock(directory / '.scan.lock', f'Another scan is starting in {directory}.', _LOCK_TIMEOUT):
        _check_settings(directory, {'version': VERSION, **settings, 'shards': shard[1]})
    path = _get_results_path(directory, *shard)
    with acquire_lock(directory / f'.{path.stem}.lock', f'Another scan is writing to {path}. Wait for that one.'):
        lines, pending = _plan_run(path, inputs, set(map(get_input_key, roots)))
        # The manifest is written first, so that no kill leaves an input both unrecorded and unscored.
        write_json(manifest_path := _get_manifest_path(path), _Manifest(model=model_name, inputs=pending))
        lines = _compact_results(path, lines)
        with path.open('ab+') as file:
            yield Journal(path, file, lines)
            os.fsync(file.fileno())
        if pending.keys() <= lines.keys():
            manifest_path.unlink()


def read_journals(directory: Path) -> Iterator[tuple[Result, ReportImages]]:
    return ((result, images) for _, result, images in read_entries(directory))


def read_entries(directory: Path) -> Iterator[JournalEntry]:
    """Yield each input once, also while a scan is running.

    An input that is not scored yet, and a shard that has not started, each give a result with the status 'pending'.
    """
    paths, has_settings = sorted(directory.glob(_RESULTS_PATTERN)), (directory / SCAN_FILE).exists()
    if not (paths or has_settings):
        raise InputError(f'{directory} holds no journal. Name a directory of `mmram predict --out`.')
    shard_count = _read_settings(directory).get('shards', 1) if has_settings else 0
    for path in paths:
        yield from _read_shard(path)
    for index in range(shard_count):
        if _get_results_path(directory, index, shard_count) not in paths:
            reason = f'shard {index}/{shard_count} of this scan has not started'
            key = get_input_key(_get_results_path(directory, index, shard_count))
            yield JournalEntry(key, create_pending_result(escape_path(directory), '', reason), ReportImages())


def _read_shard(path: Path) -> Iterator[JournalEntry]:
    # A running scan may finish, or start again, while its lines are indexed. One of the two reads sees its manifest.
    earlier = _read_manifest(path)
    with path.open('rb') as file:
        lines, corrupt_lines = _index_lines(file)
        later = _read_manifest(path)
        if corrupt_lines:
            raise InputError(f'{path}, line {corrupt_lines[0]}: this is no result. Run its scan again to repair it.')
        for key, line in lines.items():
            result = _parse_line(_read_line(file, line.offset))[1]
            yield JournalEntry(key, result, _read_images(path.parent, result))
    for key, name in (earlier['inputs'] | later['inputs']).items():
        if key not in lines:
            yield JournalEntry(key, create_pending_result(name, later['model'] or earlier['model']), ReportImages())


def _plan_run(path: Path, inputs: Collection[Path], roots: set[str]) -> tuple[dict[str, _Line], dict[str, str]]:
    """Return the lines that stay valid, and the names of the inputs that have none, both by key."""
    lines: dict[str, _Line] = {}
    with suppress(FileNotFoundError), path.open('rb') as file:
        lines = _index_lines(file)[0]
    paths = {get_input_key(input_path): input_path for input_path in inputs}

    def is_obsolete(key: str) -> bool:
        return key not in paths and not roots.isdisjoint([key, *map(str, Path(key).parents)])

    valid = {
        key: line
        for key, line in lines.items()
        if (_is_current(line, paths[key]) if key in paths else line.sha256 or not is_obsolete(key))
    }
    pending = {key: name for key, name in _read_manifest(path)['inputs'].items() if not is_obsolete(key)}
    pending |= {key: escape_path(input_path) for key, input_path in paths.items()}
    return valid, {key: name for key, name in pending.items() if key not in valid}


def _is_current(line: _Line, path: Path) -> bool:
    """Return whether a stored result holds for the file as it is now. That of a file that was moved away is kept."""
    if line.is_transient or not (line.sha256 and line.stamp):
        return False
    if (stamp := read_file_state(path).stamp) in ([], line.stamp):
        return True
    with suppress(OSError):  # after a `touch`, or a copy of the directory
        return line.is_readable and stamp[0] == line.stamp[0] and compute_sha256(path) == line.sha256
    return False


def _get_results_path(directory: Path, shard_index: int, shard_count: int) -> Path:
    return directory / ('results.jsonl' if shard_count == 1 else f'results-{shard_index}-of-{shard_count}.jsonl')


def _get_manifest_path(results_path: Path) -> Path:
    return results_path.with_suffix('.pending.json')


def _read_manifest(results_path: Path) -> _Manifest:
    try:
        return _get_adapter(_Manifest).validate_json((path := _get_manifest_path(results_path)).read_bytes())
    except FileNotFoundError:
        return _Manifest(model='', inputs={})
    except ValidationError:
        raise InputError(f'{path} is not a list of pending inputs. Delete it, and run its scan again.') from None


def _read_settings(directory: Path) -> dict[str, Any]:
    settings = read_json(path := directory / SCAN_FILE)
    if not isinstance(settings, dict) or not all(isinstance(settings.get(key), int) for key in ('version', 'shards')):
        raise InputError(f'{path} is not the settings of a scan. Choose another directory.')
    if settings['version'] > VERSION:
        raise InputError(f'{path} has format {settings["version"]}, from a later mmram. Upgrade mmram.')
    return settings


def _check_settings(directory: Path, settings: dict[str, Any]) -> None:
    """Store the settings of a new scan, and reject those that differ from an existing scan's."""
    if not (directory / SCAN_FILE).exists():
        if orphan := next(directory.glob(_RESULTS_PATTERN), None):
            raise InputError(f'{orphan} has no {SCAN_FILE} beside it, so it cannot be resumed. Choose another --out.')
        write_json(directory / SCAN_FILE, settings)
    migrated = migrate_settings(stored := _read_settings(directory), settings)
    if changed := [key for key, value in settings.items() if migrated.get(key) != value]:
        changes = '; '.join(f'{key} {migrated.get(key)}, not {settings[key]}' for key in changed)
        hint = 'This release scores differently, so' if 'revision' in changed else 'Repeat its command, or'
        raise InputError(
            f'{directory} was scanned with {changes}. {hint} choose another --out. `mmram report` still reads this one.'
        )
    if migrated != stored:
        write_json(directory / SCAN_FILE, migrated)


def _index_lines(file: IO[bytes]) -> tuple[dict[str, _Line], list[int]]:
    """Return the last line of each input, and the numbers of corrupt lines. A truncated last line is ignored."""
    lines, corrupt_lines, offset = {}, [], file.seek(0)
    for number, text in enumerate(file, 1):
        try:
            if text.endswith(b'\n') and text.strip():
                state, result = _parse_line(text)
                lines[state.path] = _summarize_line(offset, state, result)
        except ValueError:
            corrupt_lines.append(number)
        offset += len(text)
    return lines, corrupt_lines


def _summarize_line(offset: int, state: FileState, result: Result) -> _Line:
    is_transient = result['reason_code'] in _TRANSIENT_CODES
    return _Line(offset, state.stamp, result['sha256'], is_transient, result['status'] != 'unreadable')


def _compact_results(path: Path, lines: dict[str, _Line]) -> dict[str, _Line]:
    """Reduce the file to ``lines``, and return them with their new offsets."""
    path.touch()
    with path.open('rb') as file:
        if sum(len(_read_line(file, line.offset)) for line in lines.values()) == path.stat().st_size:
            return lines
    compacted = {}
    with atomic_write(path) as temporary_path, temporary_path.open('wb') as output, path.open('rb') as file:
        for key, line in lines.items():
            compacted[key] = line._replace(offset=output.tell())
            output.write(_read_line(file, line.offset))
    return compacted


def _read_line(file: IO[bytes], offset: int) -> bytes:
    file.seek(offset)
    return file.readline()


def _parse_line(text: bytes) -> tuple[FileState, Result]:
    fields = _get_adapter(dict[str, Any]).validate_python(json.loads(text))
    state = _get_adapter(FileState).validate_python(fields.pop('file', None))
    return state, _get_adapter(Result).validate_python(migrate_result(fields))


def _get_images_path(directory: Path, result: Result) -> Path:
    return directory / _IMAGES_DIRECTORY / f'{result["sha256"]}.json'


def _read_images(directory: Path, result: Result) -> ReportImages:
    """Return the stored images of a result, or none: the user may have deleted them, as they show faces."""
    with suppress(FileNotFoundError, ValidationError):
        if should_keep_images(result) and str(result['sha256']).isalnum():
            return _get_adapter(ReportImages).validate_json(_get_images_path(directory, result).read_bytes())
    return ReportImages()


_get_adapter: Any = cache(TypeAdapter)
