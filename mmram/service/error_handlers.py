"""Mapping exceptions to HTTP responses. Every error response is JSON with a `detail`."""

import errno

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler, request_validation_exception_handler
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as StarletteHTTPException

from mmram.errors import InputError, JobCancelledError, JobTimeoutError, format_internal_error
from mmram.service.monitoring import LOGGER, REQUEST_ID_HEADER
from mmram.service.workers import CLIENT_CLOSED_REQUEST

_RETRY_HEADERS = {'Retry-After': '5'}


def add_error_handlers(app: FastAPI) -> None:
    for error_class in (StarletteHTTPException, RequestValidationError, InputError, OSError, Exception):
        app.add_exception_handler(error_class, _handle_error)


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        detail = error.errors()[0]
        if detail['type'] != 'value_error':
            return await request_validation_exception_handler(request, error)
        error = InputError(str(detail['ctx']['error']))  # well-typed options that `PredictOptions` rejects
    response = await http_exception_handler(request, _to_http_exception(error))
    response.headers[REQUEST_ID_HEADER] = request.scope['request_id']  # a 500 response bypasses all middleware
    return response


def _to_http_exception(error: BaseException) -> StarletteHTTPException:
    match error:
        case StarletteHTTPException(__cause__=OSError() as cause):  # FastAPI reports a failed write as a bad body
            return _to_http_exception(cause)
        case StarletteHTTPException():
            return error
        case JobCancelledError():
            return HTTPException(CLIENT_CLOSED_REQUEST, str(error))
        case JobTimeoutError():
            return HTTPException(504, str(error))
        case InputError():
            return HTTPException(400, str(error))
        case OSError():
            LOGGER.error('System error: %s', error.strerror)
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                return HTTPException(507, "The server's temporary disk is full. Try again later.", _RETRY_HEADERS)
            return HTTPException(503, f'The server has a system error: {error.strerror}.', _RETRY_HEADERS)
        case _:
            return HTTPException(500, format_internal_error(error))
