"""The FastAPI application and its routes."""

import asyncio
import tempfile
from collections.abc import Collection
from dataclasses import asdict
from importlib.resources import files
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mmram import __version__
from mmram.inference.inferencer import DeepfakeInferencer
from mmram.inference.inputs import InputItem
from mmram.inference.tracking.job import Job
from mmram.reporting.html_report import HtmlReport
from mmram.reporting.images import ReportImages
from mmram.reporting.results import Result
from mmram.service.error_handlers import add_error_handlers
from mmram.service.middleware import AdmissionMiddleware, Limits
from mmram.service.monitoring import Metrics, MonitoringMiddleware
from mmram.service.uploads import Upload, read_upload
from mmram.service.workers import WorkerPool

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    400: {'description': 'The options conflict with each other or the calibration, or there is a second file'},
    403: {'description': 'The request is cross-origin, or its Host header is not allowed'},
    408: {'description': 'The upload timed out'},
    413: {'description': 'The upload is too large'},
    500: {'description': 'An internal error, which the file did not cause'},
    503: {'description': 'The queue is full, the wait for a worker timed out, or the server has a system error'},
    504: {'description': 'Scoring timed out or stalled'},
    507: {'description': 'The temporary disk is full'},
}
_Upload = Annotated[Upload, Depends(read_upload)]
_Ticket = Annotated[str | None, Header(max_length=100, description='An ID of your choice, for `/progress`')]


def create_app(inferencer: DeepfakeInferencer, limits: Limits, hosts: Collection[str] = ()) -> FastAPI:
    """Return the ASGI application. ``hosts`` are the additional host names that a reverse proxy may use."""
    # FastAPI's own documentation pages would load scripts from the network.
    app = FastAPI(title='mmram', version=__version__, docs_url=None, redoc_url=None)
    metrics = Metrics(workers := WorkerPool(limits))
    app.add_middleware(AdmissionMiddleware, limits=limits, hosts=hosts)
    app.add_middleware(MonitoringMiddleware, metrics=metrics)
    add_error_handlers(app)
    tempfile.gettempdir()  # choose it now: once its disk is full, Python would fall back to the working directory
    page = files(__package__).joinpath('page.html').read_text('utf-8')
    jobs: dict[str | None, Job] = {}  # by ticket

    async def score_upload(
        request: Request, upload: Upload, ticket: str | None, should_render_images: bool
    ) -> tuple[Result, ReportImages]:
        job, item = Job(limits.seconds), InputItem(upload.file.filename, upload.file.file)
        outcomes = inferencer.stream_with_images(
            [item],
            upload.options,
            pixel_limits=limits.pixel_limits,
            should_render_images=lambda _: should_render_images,
            job=job,
        )
        disconnection = asyncio.ensure_future(request.receive())  # after the body, no other message can come
        disconnection.add_done_callback(lambda _: job.cancel())
        jobs[ticket] = job
        try:
            [(result, images)] = await workers.run_job(job, lambda: list(outcomes), disconnection)
        finally:
            jobs.pop(ticket, None)
            disconnection.cancel()
        metrics.record_result(result)
        if result['status'] == 'error':
            raise HTTPException(500, result['reason'])
        return result, images

    # Explicit names keep the OpenAPI operation IDs, from which clients are generated, independent of function names.
    @app.post('/predict', name='predict', responses=_ERROR_RESPONSES)
    async def post_predict(request: Request, upload: _Upload, ticket: _Ticket = None) -> Result:
        """Return the JSON of `mmram predict --json`. An unreadable or faceless file is a result with that `status`."""
        return (await score_upload(request, upload, ticket, should_render_images=False))[0]

    @app.post('/report', name='report', response_class=HTMLResponse, responses=_ERROR_RESPONSES)
    async def post_report(request: Request, upload: _Upload, ticket: _Ticket = None) -> HTMLResponse:
        """Return the HTML of `mmram predict --report`. Without a verdict, `X-Reason-Code` has the `reason_code`."""
        result, images = await score_upload(request, upload, ticket, should_render_images=True)
        headers = {'X-Reason-Code': result['reason_code']} if result['reason_code'] else None
        return HTMLResponse(await run_in_threadpool(_render_report, result, images), headers=headers)

    @app.get('/progress/{ticket}', name='progress')
    async def get_progress(ticket: str) -> dict[str, float | None]:
        """Return the fraction of the request's sampled frames that is `done`, or null unless it is being scored."""
        job = jobs.get(ticket)
        return {'done': min(job.progress, 1) if job and workers.is_running(job) else None}

    @app.get('/health', name='health', responses={503: {'description': 'A worker is stuck'}})
    async def get_health(response: Response) -> dict[str, Any]:
        """Return the model, the version and the limits. The status is 503 while a worker is stuck."""
        model = {'model': inferencer.model.name, 'model_sha256': inferencer.model.identity or None}
        body = {'status': 'ok', **model, 'version': __version__, 'limits': asdict(limits)}
        if stuck_count := workers.count_stuck_workers():
            response.status_code = 503
            detail = f'{stuck_count} of {limits.workers} workers made no progress for {limits.stall_seconds:g} s.'
            body |= {'status': 'stuck', 'detail': f'{detail} Restart the service.'}
        return body

    @app.get('/metrics', name='metrics', response_class=Response)
    async def get_metrics() -> Response:
        """Return requests, verdicts, latency and queue depth, in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get('/', response_class=HTMLResponse, include_in_schema=False)
    async def get_page() -> str:
        return page

    return app


def _render_report(result: Result, images: ReportImages) -> str:
    with HtmlReport() as report:
        report.add(result, images)
        return ''.join(report.render_html())
