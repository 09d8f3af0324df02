"""Prometheus metrics, request IDs and the access log. None of them contains a file name, a query or an address."""

import logging
import re
import time
import uuid

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mmram.reporting.results import Result
from mmram.service.workers import WorkerPool

LOGGER = logging.getLogger('mmram.service')
REQUEST_ID_HEADER = 'X-Request-ID'
_REQUEST_ID_PATTERN = re.compile(r'[\w.:+/=@-]{1,200}', re.ASCII)  # nothing that could forge a field of the log
_LATENCY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)  # seconds


class Metrics:
    """The metrics of one app, in a registry of their own."""

    def __init__(self, workers: WorkerPool) -> None:
        self.registry = registry = CollectorRegistry()
        self._requests = Counter('mmram_requests', 'Finished requests', ['route', 'status'], registry=registry)
        self._results = Counter('mmram_results', 'Examined uploads', ['verdict', 'reason_code'], registry=registry)
        self._latency = Histogram(
            'mmram_request_duration_seconds',
            'Time for the upload, the queue and the scoring',
            ['route'],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        for name, description, read_value in (
            ('mmram_queue_depth', 'Uploads that wait for a worker', lambda: workers.queue_depth),
            ('mmram_busy_workers', 'Uploads that are being scored', workers.count_busy_workers),
            ('mmram_stuck_workers', 'Busy workers that make no progress', workers.count_stuck_workers),
        ):
            Gauge(name, description, registry=registry).set_function(read_value)

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)

    def record_result(self, result: Result) -> None:
        self._results.labels(result['verdict'] or 'none', result['reason_code'] or 'none').inc()


class MonitoringMiddleware:
    """Gives each request an ID, and records it in the log and in ``metrics`` when it ends."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope['type'] != 'http':
            await self._app(scope, receive, send)
            return
        start_time, status = time.monotonic(), 500
        request_id = Headers(scope=scope).get(REQUEST_ID_HEADER, '')
        if not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = uuid.uuid4().hex
        scope['request_id'] = request_id

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if message['type'] == 'http.response.start':
                status = message['status']
                MutableHeaders(scope=message)[REQUEST_ID_HEADER] = request_id
            await send(message)

        try:
            await self._app(scope, receive, send_with_request_id)
        finally:
            # The route's pattern, since a path or a query could contain a file name.
            route, seconds = getattr(scope.get('route'), 'path', '-'), time.monotonic() - start_time
            self._metrics.record_request(route, status, seconds)
            LOGGER.info('%s %s %d %.2f s id=%s', scope['method'], route, status, seconds, request_id)
