"""No input causes a request. Every address that a file names is the recording server's own."""

import io
import socketserver
import struct
import threading
from pathlib import Path

import c2pa
import pytest
from helpers import make_portrait_frame, needs_ffmpeg, run_ffmpeg, write_video
from signing import create_identity_assertion, sign_image

from mmram.apis import DeepfakeInferencer
from mmram.detectors import CropRule, FunctionScorer
from mmram.media import provenance


class RecordingHandler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections.append(self.client_address)


@pytest.fixture(scope='session')
def recording_server():
    """Records each connection before closing it. c2pa reads the proxy variables once, so the port must not change."""
    with socketserver.TCPServer(('127.0.0.1', 0), RecordingHandler) as server:
        server.port = server.server_address[1]
        server.url = f'http://127.0.0.1:{server.port}'
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(recording_server, monkeypatch):
    """The recording server, which is also the proxy for every host."""
    recording_server.connections = []
    for name in ('http_proxy', 'https_proxy', 'all_proxy', 'no_proxy'):
        for spelling in (name, name.upper()):
            monkeypatch.setenv(spelling, '' if name == 'no_proxy' else recording_server.url)
    return recording_server


def predict_input(source):
    scorer = FunctionScorer(lambda faces: [0.5] * len(faces), CropRule(8))
    return DeepfakeInferencer(scorer)(source, cropped=True)[0]


@pytest.mark.parametrize('option', ['manifest_url', 'authority_url'])
def test_hosts_in_content_credentials_are_not_contacted(server, monkeypatch, option):
    # The marker makes the reader open even the file that embeds no manifest.
    content = sign_image('JPEG', f'{server.url}/trainedAlgorithmicMedia', **{option: server.url}) + b'jumdc2pa'
    declared = predict_input(content)['declared']
    assert declared is None if option == 'manifest_url' else declared['generated']
    assert server.connections == []

    # The empty allowlist alone blocks a feature that is enabled.
    enabled = {'verify': {'remote_manifest_fetch': True, 'ocsp_fetch': True}}
    monkeypatch.setattr(provenance, '_OFFLINE_SETTINGS', provenance._OFFLINE_SETTINGS | enabled)
    predict_input(content)
    assert server.connections == []

    # The control: without the allowlist, this file does cause a connection.
    monkeypatch.setattr(provenance, '_OFFLINE_SETTINGS', enabled)
    predict_input(content)
    assert server.connections


def test_the_issuer_of_an_identity_assertion_is_not_resolved(server):
    assertions = [create_identity_assertion(server.port)]
    content = sign_image('JPEG', f'{server.url}/trainedAlgorithmicMedia', assertions=assertions)
    assert predict_input(content)['declared']['generated']
    assert server.connections == []

    def attempts_resolution(settings):
        with (
            c2pa.Context.from_dict(settings) as context,
            c2pa.Reader(None, io.BytesIO(content), context=context) as reader,
        ):
            return 'cawg.ica.did_unavailable' in reader.json()

    # c2pa rejects a did:web on loopback before it connects, so only its validation status shows an attempt.
    assert attempts_resolution({}) and not attempts_resolution(provenance._OFFLINE_SETTINGS)


PLAYLISTS = {
    'a.m3u8': '#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}/a.ts\n#EXT-X-ENDLIST\n',
    'hls.mp4': '#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{url}/a.m3u8\n',
    'remote.ffconcat': "ffconcat version 1.0\nfile '{url}/a.mp4'\n",
    'local.avi': 'ffconcat version 1.0\nfile local.mkv\n',
    'a.mpd': '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><BaseURL>{url}/</BaseURL></MPD>',
    'a.sdp': 'v=0\no=- 0 0 IN IP4 127.0.0.1\ns=a\nc=IN IP4 127.0.0.1\nt=0 0\nm=video {port} RTP/AVP 32\n',
    'a.svg': '<svg width="9" height="9"><image href="{url}/a.png"/></svg>',
}


@pytest.mark.parametrize('name', PLAYLISTS)
def test_playlists_are_unsupported_and_not_followed(server, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / 'local.mkv', [make_portrait_frame()])
    Path(name).write_text(PLAYLISTS[name].format(url=server.url, port=server.port))
    assert predict_input(name)['reason_code'] == 'unsupported_format'
    assert server.connections == []


@pytest.mark.parametrize('protocol', ['http', 'https', 'tcp', 'rtsp', 'rtmp', 'ftp', 'concat:http', 'cache:http'])
def test_a_url_is_a_file_name(server, tmp_path, monkeypatch, protocol):
    monkeypatch.chdir(tmp_path)
    url = f'{protocol}://127.0.0.1:{server.port}/a.mkv'
    assert predict_input(url)['reason_code'] == 'not_found'
    write_video(tmp_path / url, [make_portrait_frame()])
    assert predict_input(url)['length'] == 1
    assert server.connections == []


@needs_ffmpeg
def test_a_quicktime_data_reference_is_not_followed(server, tmp_path):
    run_ffmpeg('-i', write_video(tmp_path / 'a.mkv', [make_portrait_frame()]), '-c:v', 'mjpeg', tmp_path / 'a.mov')
    content = bytearray((tmp_path / 'a.mov').read_bytes())
    url = f'{server.url}/a.mov\0'.encode()
    entry_offset = content.rindex(b'dref') + 12
    content[entry_offset : entry_offset + 12] = struct.pack('>I4sI', 12 + len(url), b'url ', 0) + url
    for box_type in (b'moov', b'trak', b'mdia', b'minf', b'dinf', b'dref'):
        offset = content.rindex(box_type) - 4
        struct.pack_into('>I', content, offset, struct.unpack_from('>I', content, offset)[0] + len(url))
    assert predict_input(bytes(content))['status'] != 'error'
    assert server.connections == []
