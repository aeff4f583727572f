"""The command's entry point, and its exit statuses."""

import argparse
import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NoReturn

import mrisr_tf
from mrisr_tf.cli.check_gpu import check_gpu
from mrisr_tf.cli.demo import demo
from mrisr_tf.cli.evaluate import evaluate
from mrisr_tf.cli.export import export
from mrisr_tf.cli.fuse import fuse
from mrisr_tf.cli.inspect import inspect
from mrisr_tf.cli.models import models
from mrisr_tf.cli.output import print_stderr
from mrisr_tf.cli.resize import degrade, upscale
from mrisr_tf.cli.train import train
from mrisr_tf.errors import InputError, MrisrError

_COMMANDS = (demo, inspect, upscale, fuse, degrade, evaluate, train, export, models, check_gpu)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}; see `{self.prog} --help`.")


def parse_command(arguments: Sequence[str]) -> Callable[[], None]:
    """Return the call that the command line `arguments` request, or raise InputError."""
    parser = _Parser(
        prog="mrisr", description="Brain MRI super-resolution that keeps the acquired k-space."
    )
    parser.add_argument("--version", action="version", version=f"mrisr-tf {mrisr_tf.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in _COMMANDS:
        name, summary = command.__name__.replace("_", "-"), command.__doc__
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        if arguments and arguments[0] == name:
            for argument in vars(command)["arguments"]:
                subparser.add_argument(*argument.names, **argument.keywords)
            # Options may stand within a list of arguments; that mode of argparse ignores "--".
            parse = subparser.parse_args if "--" in arguments else subparser.parse_intermixed_args
            return partial(command, **vars(parse(arguments[1:])))
    parser.parse_args(arguments)
    return parser.print_help


@contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Unwind as Ctrl-C does, so that a scheduler's time limit leaves no half-written file."""

    def unwind(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    previous_handler = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command.

    Args:
        arguments: The command line after the program's name. The default is `sys.argv[1:]`.

    Returns:
        0 on success, 2 for a fault in the input or options, and 1 for anything else.
    """
    logging.getLogger("nibabel.global").disabled = True  # It repeats what our errors say.
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        try:
            run = parse_command(arguments)
        except SystemExit:  # After --help or --version.
            return 0
        # A run resumes after any kill, and one that waits for lost workers never sees the signal.
        with nullcontext() if arguments[:1] == ["train"] else _unwind_on_sigterm():
            run()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (MrisrError, OSError) as error:
        print_stderr(f"mrisr: {error}")
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print_stderr("mrisr: There is not enough memory for this job; use a smaller grid.")
        return 1
    return 0
