"""What the user sees of logs and failures."""

import contextlib
import errno
import faulthandler
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator

from w2l.errors import InputError, Notice
from w2l.files import silenced_stderr

VERBOSE = "W2L_VERBOSE"


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps the streams to print above itself.
        warns = record.levelno >= logging.WARNING
        stream = sys.stderr if warns else sys.stdout
        try:
            print("warning: " * warns + record.getMessage(), file=stream, flush=True)
        except BrokenPipeError:  # the reader, such as `head`, has had enough, but the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_logs() -> None:
    logger = logging.getLogger("w2l")
    logger.handlers, logger.propagate = [_Printer()], False
    logger.setLevel(logging.INFO)


def print_error(error: object) -> None:
    print(f"error: {error}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _only_our_warnings(verbose: bool) -> Iterator[None]:
    with warnings.catch_warnings(action=None if verbose else "ignore"):
        warnings.simplefilter("default", Notice)
        warnings.showwarning = lambda message, *_, **__: logging.getLogger("w2l").warning(message)
        yield


@contextlib.contextmanager
def _quiet_libraries() -> Iterator[None]:
    """TensorFlow, LiteRT and libsndfile write straight to descriptor 2, whatever their settings.

    Point that at nothing, and give Python's own stderr a copy of it.
    """
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).disabled = True
    if sys.stderr is not sys.__stderr__:  # someone else, such as a notebook, manages the streams
        yield
        return
    with (
        silenced_stderr() as descriptor,
        open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False) as real,
        contextlib.redirect_stderr(real),
    ):
        faulthandler.enable(real)  # a native crash must still say something
        try:
            yield
        finally:
            faulthandler.disable()


def run_command(command: Callable[[], int]) -> int:
    """Run `command`, and turn what the user can fix into one line and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # any script, in any locale
    show_logs()
    try:
        verbose = bool(os.environ.get(VERBOSE))
        with (
            _only_our_warnings(verbose),
            contextlib.nullcontext() if verbose else _quiet_libraries(),
        ):
            return command()
    except InputError as error:
        print_error(error)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "free some space and run the same command again" if full else "check the path"
        print_error(f"{error.filename or 'cannot write'}: {error.strerror or error}; {fix}")
    except ModuleNotFoundError as error:
        print_error(f"this command needs {error.name}; install w2l without --no-deps")
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 130
    return 1
