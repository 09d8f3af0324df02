"""An HTTP server on loopback that serves ``content``, with scripted failures."""

import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from huggingface_hub import close_session, constants


class Handler(BaseHTTPRequestHandler):
    """The n-th request gets ``failures[n]``: a status code, 'disconnect', 'truncate' or 'ignore_range'."""

    def do_GET(self):
        server = self.server
        first, _, last = self.headers.get('Range', 'bytes=0-').removeprefix('bytes=').partition('-')
        server.offsets.append(int(first))
        server.authorizations.append(self.headers['Authorization'])
        failure = server.failures.pop(0) if server.failures else None
        if failure == 'disconnect':
            return
        is_partial = 'Range' in self.headers and failure != 'ignore_range'
        body = server.content[int(first) : int(last) + 1 if last else None] if is_partial else server.content
        body = b'' if isinstance(failure, int) else body
        self.send_response(failure if isinstance(failure, int) else 206 if is_partial else 200)
        self.send_header('Content-Length', str(len(body)))
        if is_partial and body:
            self.send_header('Content-Range', f'bytes {first}-{int(first) + len(body) - 1}/{len(server.content)}')
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if failure == 'truncate' else body)


@contextmanager
def serve_file(content, monkeypatch, certificate=None):
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', False)
    monkeypatch.setattr(constants, 'DOWNLOAD_CHUNK_SIZE', 100)
    for module in ('file_download', 'utils._http'):  # the client's backoff
        monkeypatch.setattr(f'huggingface_hub.{module}.time', SimpleNamespace(sleep=lambda _: None))
    close_session()  # a session reads the proxies and the certificates once
    with ThreadingHTTPServer(('127.0.0.1', 0), Handler) as server:
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.content, server.failures, server.offsets, server.authorizations = content, [], [], []
        server.url = f'{"https" if certificate else "http"}://127.0.0.1:{server.server_port}'
        monkeypatch.setattr(constants, 'HUGGINGFACE_CO_URL_TEMPLATE', server.url + '/{filename}')
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
            close_session()


def create_certificate(path):
    """Write a self-signed certificate for 127.0.0.1, with its key."""
    options = '-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1'
    subprocess.run(['openssl', 'req', *options.split(), '-keyout', path, '-out', path], check=True, capture_output=True)
    return path
