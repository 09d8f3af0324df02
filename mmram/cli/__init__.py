"""The `mmram` command: argument parsing and output. Each subcommand imports its dependencies when it runs."""

import argparse
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from mmram import __version__
from mmram.errors import InputError, InternalError, format_internal_error
from mmram.utils.fileio import escape_control_characters
from mmram.utils.imports import import_user_module

COMMANDS = {
    'predict': 'Classify the faces in images, videos and directories as fake or not.',
    'report': 'Turn the journals of a scan into a table or a report.',
    'demo': 'Score a clip of public-domain portraits, and show training on them.',
    'serve': 'Serve predictions through an HTTP API and a web page.',
    'prepare': 'Detect the faces of a dataset and write them to a face store.',
    'train': 'Train a detector from a config.',
    'test': 'Score face stores with a detector, into scores.csv and metrics.json.',
    'evaluate': 'Compute metrics and plots from score files.',
    'calibrate': 'Set the threshold for a false-positive rate from held-out real media.',
    'export': 'Write a checkpoint as a directory for serving.',
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog='mmram', description='Deepfake detection by Real Appearance Modeling.')
    parser.add_argument('--version', action='version', version=f'mmram {__version__}')
    subparsers = parser.add_subparsers(metavar='COMMAND', required=True)
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser.parse_args(arguments[:1])
    module = import_module(f'mmram.cli.{arguments[0]}')
    command_parser = argparse.ArgumentParser(prog=f'mmram {arguments[0]}', description=COMMANDS[arguments[0]])
    module.add_arguments(command_parser)
    args = command_parser.parse_intermixed_args(arguments[1:])
    # Huge pages for large tensors, if this comes before torch loads. Page faults cost a CPU a seventh of each step.
    os.environ.setdefault('THP_MEM_ALLOC_ENABLE', '1')
    with handle_cli_errors():
        import_modules(args)
        module.run(args)


@contextmanager
def handle_cli_errors() -> Iterator[None]:
    """Exit with one message and no traceback on invalid input. Mark any other exception as an internal error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')  # the terminal's encoding may lack a character
    try:
        yield
    except BrokenPipeError:  # `mmram predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (InputError, InternalError, OSError) as error:
        # A data loader wraps a worker's error in its traceback.
        message = str(error).rpartition('mmram.errors.InputError: ')[2].strip()
        sys.exit('error: ' + '\n'.join(map(escape_control_characters, message.split('\n'))))
    except ImportError as error:
        from mmram.utils.compat import explain_import_error

        if hint := explain_import_error(error):
            sys.exit(f'error: {hint}')
        raise
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        error.add_note(format_internal_error(error))
        raise


def add_import_flag(parser: argparse.ArgumentParser, module_types: str = 'head or backbone') -> None:
    parser.add_argument(
        '--import',
        dest='modules',
        action='append',
        default=[],
        metavar='MODULE',
        help=f'registers your own {module_types}',
    )


def add_shard_flag(parser: argparse.ArgumentParser, verb: str) -> None:
    def parse_shard(text: str) -> tuple[int, int]:
        if not (match := re.fullmatch(r'(\d+)/(\d+)', text)) or int(match[1]) >= int(match[2]):
            raise argparse.ArgumentTypeError('write I/N with I from 0 to N - 1, such as 0/4')
        return int(match[1]), int(match[2])

    parser.add_argument(
        '--shard', type=parse_shard, default=(0, 1), metavar='I/N', help=f'{verb} part I of N, counting from 0'
    )


def import_modules(args: argparse.Namespace) -> None:
    for module in getattr(args, 'modules', ()):
        import_user_module(module)


def make_int_parser(minimum: int) -> Callable[[str], int]:
    """Return an argparse type for integers of at least ``minimum``."""

    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f'must be {minimum} or more')
        return int(text)

    return integer  # argparse shows this name: "invalid integer value"
