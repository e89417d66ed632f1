"""The Typer application, and the conversion of exceptions and warnings to diagnostics."""

import _thread
import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from itlearn import __version__
from itlearn.cli._commands.apply_transform import apply_transform
from itlearn.cli._commands.cluster import cluster
from itlearn.cli._commands.correct_bias import correct_bias
from itlearn.cli._commands.correct_motion import correct_motion
from itlearn.cli._commands.demo import run_demo
from itlearn.cli._commands.filter import filter_signals
from itlearn.cli._commands.fit import run_fit
from itlearn.cli._commands.images import register
from itlearn.cli._commands.measure import measure
from itlearn.cli._commands.network import run_network
from itlearn.cli._commands.predict import run_predict
from itlearn.cli._commands.project import run_project
from itlearn.cli._commands.select import run_select
from itlearn.cli._commands.separate import separate
from itlearn.cli._errors import format_exception, print_diagnostic
from itlearn.utils import MissingExtraError, compile_callbacks, is_terminal

_EXIT_FAILURE, _EXIT_USAGE_ERROR = 1, 2
_INTERRUPT_RETRY_SECONDS = 0.05
_SIGNAL_EXIT_OFFSET = 128
_TERMINATION_SIGNALS = [item for item in signal.Signals if item.name in ("SIGTERM", "SIGHUP")]


class _StrictGroup(TyperGroup):
    """Refuses a repeated option that takes one value, of which Typer would keep the last."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, command_args = super().resolve_command(ctx, args)
        if command:
            parser = command.make_parser(typer.Context(command, ctx, name))
            given: list[Any] = parser.parse_args(list(command_args))[2]
            for option in given:
                if given.count(option) > 1 and not (option.multiple or option.is_flag):
                    raise typer.BadParameter("it can be given only once", param=option)
        return name, command, command_args


app = typer.Typer(cls=_StrictGroup, add_completion=False, pretty_exceptions_enable=False)
app.command("demo")(run_demo)
app.command("fit")(run_fit)
app.command("predict")(run_predict)
app.command("measure")(measure)
app.command("select")(run_select)
app.command("network")(run_network)
app.command("separate")(separate)
app.command("project")(run_project)
app.command("cluster")(cluster)
app.command("filter")(filter_signals)
app.command("register")(register)
app.command("apply-transform")(apply_transform)
app.command("correct-motion")(correct_motion)
app.command("correct-bias")(correct_bias)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"itlearn {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Information theoretic learning on tables, signals and images, with nothing to tune."""


@cache
def _print_compilation_notice() -> None:
    print_diagnostic("note", "compiling for this machine; later runs start faster")


def _resend_keyboard_interrupt(received_signals: list[int], unraisable: Any) -> None:
    """Resend a KeyboardInterrupt that Python discarded in a callback, such as the compiler's."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(
            _INTERRUPT_RETRY_SECONDS, _thread.interrupt_main, received_signals[:1]
        ).start()
    else:
        sys.__unraisablehook__(unraisable)


@contextmanager
def _interrupt_on_termination() -> Iterator[list[int]]:
    """Make SIGTERM and SIGHUP unwind the stack as Ctrl-C does; yield the signals received."""
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        if not isinstance(sys.exception(), KeyboardInterrupt):  # else clean-up is in progress
            raise KeyboardInterrupt

    sys.unraisablehook = partial(_resend_keyboard_interrupt, received_signals)
    # A signal that is ignored, as under nohup, stays ignored.
    handled_signals = [
        item
        for item in _TERMINATION_SIGNALS
        if signal.getsignal(item) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    try:
        for item in handled_signals:
            signal.signal(item, raise_interrupt)
        yield received_signals
    finally:
        for item in handled_signals:
            signal.signal(item, signal.SIG_DFL)


def main(args: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    args : sequence of str, optional
        The arguments, without the program name. The default is `sys.argv[1:]`.

    Returns
    -------
    int
        The exit status: 0 on success, 1 on failure, 2 for a usage error, and 128 plus the number
        of the signal after Ctrl-C (130), SIGTERM or SIGHUP.
    """
    args = list(sys.argv[1:] if args is None else args) or ["--help"]
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    compile_callbacks[:] = [_print_compilation_notice] if is_terminal() else []
    try:
        # Warnings are printed only on success, so that a failure is one line.
        with (
            warnings.catch_warnings(record=True) as caught_warnings,
            _interrupt_on_termination() as received_signals,
        ):
            # Deprecations concern the dependencies, and the user cannot act on them.
            warnings.simplefilter("ignore", DeprecationWarning)
            status = app(args, prog_name="itlearn", standalone_mode=False)
    except (ValueError, OSError, MemoryError, MissingExtraError) as error:
        print_diagnostic("error", format_exception(error))
        return _EXIT_FAILURE
    except Exception as error:
        # Typer's usage errors have no public base class that all its releases share.
        if not hasattr(error, "format_message"):
            raise
        print_diagnostic("error", f"{error.format_message()} (see --help)")
        return _EXIT_USAGE_ERROR
    if received_signals:
        return _SIGNAL_EXIT_OFFSET + received_signals[0]
    for message in dict.fromkeys(str(warning.message) for warning in caught_warnings):
        print_diagnostic("warning", message)
    return int(status or 0)
