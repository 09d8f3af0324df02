"""Computes a file's hash, and reads its claims about its origin. Anyone can remove a claim, and most can be forged."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any, Literal, TypedDict

_BLOCK_BYTES, _OVERLAP_BYTES = 1 << 20, 1 << 14
_C2PA_MARKER = b'jumdc2pa'  # begins a manifest store, in every file format
# By default, c2pa contacts the hosts that a file names: for a remote manifest, an OCSP response, and the did:web of an
# identity assertion. The empty allowlist also blocks any type of request that a later release adds.
_OFFLINE_SETTINGS = {
    'verify': {'remote_manifest_fetch': False, 'ocsp_fetch': False},
    'core': {'decode_identity_assertions': False, 'allowed_network_hosts': []},
}
_SOURCE_TYPE = re.compile(rb'DigitalSourceType\b[^<]{0,200}?[/"\'>]([a-z]+(?:[A-Z][a-z]+)*)\s*["\'<]')
_CREATOR_TOOL = re.compile(rb'CreatorTool(?:=["\']|>)([^"\'<]{1,200})')
# IPTC's terms for media that a program made, entirely or partly.
_GENERATED_SOURCE_TYPES = {
    'trainedAlgorithmicMedia',
    'compositeWithTrainedAlgorithmicMedia',
    'compositeSynthetic',
    'algorithmicMedia',
}
_WEB_UI = ('Stable Diffusion web UI, or the like', r'Steps: \d+, .*Seed: \d')
_GENERATORS = {  # by metadata key: the tool's name, and a pattern that identifies its text
    'parameters': _WEB_UI,
    'UserComment': _WEB_UI,
    'prompt': ('ComfyUI', r'"class_type"'),
    'workflow': ('ComfyUI', r'"last_node_id"'),
    'invokeai_metadata': ('InvokeAI', r'\{'),
    'sd-metadata': ('InvokeAI', r'\{'),
    'fooocus_scheme': ('Fooocus', r'\w'),
    'Software': ('NovelAI', r'^NovelAI'),
}
_MAX_NAME_LENGTH = 100


class OriginClaim(TypedDict):
    generated: bool
    source: Literal['c2pa', 'iptc', 'generator']
    tool: str | None


class Provenance:
    """Hashes an open file and scans it for provenance metadata, in one pass."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._has_credentials, self._xmp = file, False, b''
        digest, tail = hashlib.sha256(), b''
        file.seek(0)
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
            window = tail + block
            self._has_credentials |= _C2PA_MARKER in window
            if (start := window.find(b'DigitalSourceType')) >= 0 and not _SOURCE_TYPE.search(self._xmp):
                self._xmp = window[max(start - _OVERLAP_BYTES, 0) : start + _OVERLAP_BYTES]
            tail = window[-_OVERLAP_BYTES:]
        self.sha256 = digest.hexdigest()

    def get_origin_claim(self, metadata: Mapping[Any, Any]) -> OriginClaim | None:
        """Return the first claim that the file is generated, or else any claim, or None.

        An image's ``metadata`` provides the text chunks that are compressed in the file.
        """
        xmp = metadata.get('xmp')
        claims = [
            *(_read_c2pa_claims(self._file) if self._has_credentials else ()),
            *_read_iptc_claims(xmp if isinstance(xmp, bytes) else self._xmp),
            *_read_generator_claims(metadata),
        ]
        return max(claims, key=lambda claim: claim['generated'], default=None)


def _read_c2pa_claims(file: IO[bytes]) -> Iterator[OriginClaim]:
    """Yield the claims of each manifest, the active one first.

    The signature is not considered, since intact files are also reported as invalid.
    """
    import c2pa

    file.seek(0)
    try:
        with (
            c2pa.Context.from_dict(_OFFLINE_SETTINGS) as context,
            c2pa.Reader(None, _NonClosingStream(file), context=context) as reader,
        ):
            store = json.loads(reader.json())
    except c2pa.C2paError:  # unreadable credentials yield no claim
        return
    for _, manifest in sorted(store['manifests'].items(), key=lambda item: item[0] != store.get('active_manifest')):
        claim_generator = next(iter(manifest.get('claim_generator_info') or ()), manifest.get('claim_generator'))
        assertions = (
            assertion for assertion in manifest.get('assertions', ()) if assertion['label'].startswith('c2pa.actions')
        )
        actions: list[dict] = [action for assertion in assertions for action in assertion['data'].get('actions', ())]
        for action in actions or [{}]:
            generated = str(action.get('digitalSourceType')).rpartition('/')[2] in _GENERATED_SOURCE_TYPES
            yield OriginClaim(
                generated=generated, source='c2pa', tool=_get_tool_name(action.get('softwareAgent') or claim_generator)
            )


class _NonClosingStream(io.RawIOBase):
    """Protects a file that is still needed from c2pa's reader, which closes its stream."""

    def __init__(self, file: IO[bytes]) -> None:
        vars(self).update(read=file.read, readinto=file.readinto, seek=file.seek, tell=file.tell)  # type: ignore[attr-defined]


def _get_tool_name(agent: Any) -> str | None:
    name = agent.get('name') if isinstance(agent, dict) else agent
    return name[:_MAX_NAME_LENGTH] if isinstance(name, str) else None


def _read_iptc_claims(xmp: bytes) -> Iterator[OriginClaim]:
    if source_type := _SOURCE_TYPE.search(xmp):
        tool = _get_tool_name(creator[1].decode(errors='replace')) if (creator := _CREATOR_TOOL.search(xmp)) else None
        yield OriginClaim(generated=source_type[1].decode() in _GENERATED_SOURCE_TYPES, source='iptc', tool=tool)


def _read_generator_claims(metadata: Mapping[Any, Any]) -> Iterator[OriginClaim]:
    texts = dict(metadata)
    if b'Steps' in (exif := metadata.get('exif') or b'').replace(b'\0', b''):  # a JPEG stores the settings in EXIF
        texts['UserComment'] = exif.replace(b'\0', b'').decode('latin-1')
    for key, (tool, pattern) in _GENERATORS.items():
        if isinstance(text := texts.get(key), str) and re.search(pattern, text[:100_000]):
            yield OriginClaim(generated=True, source='generator', tool=tool)
