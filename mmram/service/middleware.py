"""Admission control: rejecting cross-origin, oversized, slow and excess requests before their bodies are buffered."""

import asyncio
import ipaddress
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmram.media.images import PixelLimits

_FRAME_PIXEL_DIVISOR = 5  # a video decoder buffers many frames, so their limit is lower than an image's


@dataclass(frozen=True)
class Limits:
    """The service's resource limits. `/health` returns them under these names."""

    megabytes: float = 1500  # per request
    megapixels: float = 52  # per still image; a frame of a video or an animation may have a fifth of that
    seconds: float = 900  # the timeout of each phase: the upload, the queue and the scoring
    queue: int = 8  # requests that are uploading or waiting, besides those being scored
    workers: int = 2  # requests that are scored concurrently
    stall_seconds: float = 60  # the longest time for which an upload or a worker may make no progress

    @property
    def payload_too_large_error(self) -> HTTPException:
        return HTTPException(413, f'The upload is over the limit of {self.megabytes:g} MB.')

    @property
    def pixel_limits(self) -> PixelLimits:
        return PixelLimits(round(self.megapixels * 1e6), round(self.megapixels * 1e6 / _FRAME_PIXEL_DIVISOR))


class AdmissionMiddleware:
    """ASGI middleware that enforces ``limits``. ``hosts`` are the additional host names of a reverse proxy."""

    def __init__(self, app: ASGIApp, limits: Limits, hosts: Collection[str]) -> None:
        self._app, self._limits, self._admitted_count = app, limits, 0
        self._allowed_hosts = {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope['type'] != 'http':
            await self._app(scope, receive, send)
        elif error := self._check_origin(scope) or self._check_capacity(scope):
            await JSONResponse({'detail': error.detail}, error.status_code, error.headers)(scope, receive, send)
        elif scope['method'] != 'POST':
            await self._app(scope, receive, send)
        else:
            self._admitted_count += 1
            try:
                await self._app(scope, self._limit_upload(receive), send)
            finally:
                self._admitted_count -= 1

    def _check_origin(self, scope: Scope) -> HTTPException | None:
        """Return the error for a cross-site request (CSRF), or for an unknown Host header (DNS rebinding)."""
        headers = Headers(scope=scope)
        host, origin = headers.get('host', '').lower(), headers.get('origin', '').lower()
        hostname, server_address = _parse_hostname(f'//{host}'), _parse_ip_address((scope.get('server') or [''])[0])
        is_known_host = hostname in self._allowed_hosts or hostname == 'localhost' or _parse_ip_address(hostname)
        if not is_known_host and (self._allowed_hosts or (server_address and server_address.is_loopback)):
            return HTTPException(403, 'The Host header is not allowed. Start the service with --allow-host NAME.')
        is_cross_origin = (
            origin and origin.partition('://')[2] != host and _parse_hostname(origin) not in self._allowed_hosts
        )
        is_cross_site_post = scope['method'] == 'POST' and headers.get('sec-fetch-site') in ('cross-site', 'same-site')
        if is_cross_origin or is_cross_site_post:
            return HTTPException(403, 'Pages of other sites may not use this service.')
        return None

    def _check_capacity(self, scope: Scope) -> HTTPException | None:
        """Return the error for an upload whose Content-Length is over the limit, or that finds the queue full."""
        if scope['method'] != 'POST':
            return None
        if int(Headers(scope=scope).get('content-length', 0)) > self._limits.megabytes * 1e6:
            return self._limits.payload_too_large_error
        if self._admitted_count >= self._limits.queue + self._limits.workers:
            message = f'The queue of {self._limits.queue} is full. Try again soon.'
            return HTTPException(503, message, {'Retry-After': '5'})
        return None

    def _limit_upload(self, receive: Receive) -> Receive:
        """Return ``receive`` with the size limit and the timeouts, since an upload need not state its length or end."""
        limits, get_time = self._limits, asyncio.get_running_loop().time
        deadline, remaining_bytes, is_uploading = get_time() + limits.seconds, limits.megabytes * 1e6, True

        async def receive_with_limits() -> Message:
            nonlocal remaining_bytes, is_uploading
            message_deadline = min(deadline, get_time() + limits.stall_seconds) if is_uploading else None
            try:
                async with asyncio.timeout_at(message_deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f'The upload stalled, or took over {limits.seconds:g} s.') from None
            is_uploading = message.get('more_body', False)
            remaining_bytes -= len(message.get('body', b''))
            if remaining_bytes < 0:
                raise limits.payload_too_large_error
            return message

        return receive_with_limits


def _parse_hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ''
    except ValueError:
        return ''


def _parse_ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
