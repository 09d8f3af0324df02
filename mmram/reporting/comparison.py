"""Comparing the verdicts of two scans of one backlog."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from mmram.reporting.journal import JournalEntry
from mmram.reporting.results import Result

_VERDICT_NAMES = {'fake': 'flagged', 'not_flagged': 'not flagged', None: 'no verdict'}


class _OldResult(NamedTuple):
    verdict: str | None
    suspicion: float | None
    model: str
    sha256: str | None


class ScanComparison:
    """The verdicts of an old scan. An input is matched by its path and its SHA-256, or else by either one."""

    def __init__(self, entries: Iterable[JournalEntry]) -> None:
        self._by_key: dict[str, _OldResult] = {}
        self._transitions: Counter[str] = Counter()
        self._new_count = 0
        self.is_unfinished = False
        for key, result, _ in entries:
            if result['status'] == 'pending':
                self.is_unfinished = True
            else:
                self._by_key[key] = _OldResult(
                    result['verdict'], result['suspicion'], result['model'], result['sha256']
                )
        self._by_hash = {old.sha256: old for old in self._by_key.values() if old.sha256}
        self._unmatched_keys = set(self._by_key)
        self._seen_hashes: set[str | None] = set()

    def describe_change(self, key: str, result: Result) -> str | None:
        """Count a result of the new scan. Return a note that gives the old verdict, if that differs."""
        if result['status'] == 'pending':
            return None
        self._unmatched_keys.discard(key)
        self._seen_hashes.add(result['sha256'])
        old = self._by_key.get(key)
        if not old or old.sha256 != result['sha256']:
            old = self._by_hash.get(result['sha256'] or '', old)
        if not old:
            self._new_count += 1
            return None
        if old.verdict == result['verdict']:
            return None
        before, after = (_VERDICT_NAMES[verdict] for verdict in (old.verdict, result['verdict']))
        self._transitions[f'from "{before}" to "{after}"'] += 1
        details = [old.model, old.suspicion is not None and f'suspicion {old.suspicion:.3f}']
        details.append(old.sha256 != result['sha256'] and 'the file has changed since')
        return f'The earlier scan said "{before}" ({", ".join(map(str, filter(None, details)))})'

    def summarize(self) -> str:
        """Return the number of changes of each type, and of inputs that only one scan has."""
        moved_hashes = self._seen_hashes - {None}
        old_count = sum(self._by_key[key].sha256 not in moved_hashes for key in self._unmatched_keys)
        changes = ', '.join(f'{count:,} {transition}' for transition, count in sorted(self._transitions.items()))
        return (
            f'Changed verdicts: {changes or "none"}. '
            f'Only in this scan: {self._new_count:,}. Only in the earlier one: {old_count:,}.'
        )
