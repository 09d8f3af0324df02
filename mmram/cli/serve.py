"""`mmram serve`."""

import argparse
import importlib.util
import logging

from mmram.cli import make_int_parser
from mmram.cli.model_flags import add_detector_flag, add_model_flags
from mmram.errors import InputError

_LIMIT_NAMES = ('megabytes', 'megapixels', 'seconds', 'queue')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser, nargs='?')
    add_detector_flag(parser)
    add = parser.add_argument
    add('--host', default='127.0.0.1', help='default: 127.0.0.1, which only this machine reaches')
    add('--port', type=_parse_port, default=8000, help='default: 8000')
    add(
        '--allow-host',
        action='append',
        default=[],
        metavar='NAME',
        help='accept this Host header, as from a reverse proxy',
    )
    add('--max-megabytes', dest='megabytes', type=make_int_parser(1), metavar='N', help='per upload (default: 1500)')
    add('--max-megapixels', dest='megapixels', type=make_int_parser(1), metavar='N', help='per image (default: 52)')
    add(
        '--max-seconds',
        dest='seconds',
        type=make_int_parser(1),
        metavar='N',
        help='the timeout of each phase: upload, queue and scoring (default: 900)',
    )
    add('--max-queue', dest='queue', type=make_int_parser(0), metavar='N', help='requests that may wait (default: 8)')


def _parse_port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 1 << 16):
        raise argparse.ArgumentTypeError(f'expected a port number from 0 to 65535, got {text!r}')
    return int(text)


def run(args: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, ('fastapi', 'uvicorn', 'python_multipart', 'prometheus_client'))):
        raise InputError("The service needs the extra `serve`. In a clone of mmram: pip install '.[serve]'")
    import uvicorn

    from mmram.inference.inferencer import DeepfakeInferencer
    from mmram.service import Limits, create_app
    from mmram.service.monitoring import LOGGER

    inferencer = DeepfakeInferencer(args.model, args.device, args.detector, args.engine)
    inferencer.warm_up()
    limits = Limits(**{name: getattr(args, name) for name in _LIMIT_NAMES if getattr(args, name) is not None})
    logging.basicConfig(format='%(asctime)s %(message)s')
    LOGGER.setLevel(logging.INFO)
    # uvicorn's access log would contain the query and the client's address.
    # Without `workers`, it would read WEB_CONCURRENCY, but the limits and the memory bound hold for one process.
    app = create_app(inferencer, limits, args.allow_host)
    uvicorn.run(app, host=args.host, port=args.port, access_log=False, workers=1)
