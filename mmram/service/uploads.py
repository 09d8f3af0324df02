"""Parsing a request: one file, and options in the query string or in form fields."""

from collections import Counter
from typing import Annotated, NamedTuple

from fastapi import HTTPException, Query, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from mmram.inference.options import PredictOptions


class Upload(NamedTuple):
    file: UploadFile
    options: PredictOptions


async def read_upload(request: Request, file: UploadFile, _: Annotated[PredictOptions, Query()]) -> Upload:
    """Return the file and the validated options. An empty field is ignored.

    FastAPI alone would take the last of several values, and ignore form fields. ``_`` declares the options in OpenAPI.
    """
    all_fields = [*request.query_params.multi_items(), *(await request.form()).multi_items()]
    fields = [(name, value) for name, value in all_fields if value != '']
    if sum(not isinstance(value, str) for _, value in fields) > 1:
        raise HTTPException(400, 'Send one file in each request.')
    if duplicates := [name for name, count in Counter(name for name, _ in fields).items() if count > 1]:
        raise HTTPException(400, f'{duplicates[0]} is given twice. Give it once.')
    options = {name: value for name, value in fields if value is not file}
    try:
        return Upload(file, PredictOptions.model_validate(options))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
