"""Formatting of diagnostics, and of untrusted text, for the terminal."""

import sys
from collections.abc import Sequence

#: The outputs were written, but the result failed its own check.
UNTRUSTED_EXIT_STATUS = 3
_MAX_NAME_LENGTH = 60


def escape_control_characters(text: str) -> str:
    """Escape line breaks and control codes, so that text from a file cannot control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_names(names: Sequence[str], max_names: int = 12) -> str:
    """Quote and join the first `max_names` names, and count the remainder."""
    quoted = ", ".join(repr(name[:_MAX_NAME_LENGTH]) for name in names[:max_names])
    return quoted + (f" and {len(names) - max_names:,} more" if len(names) > max_names else "")


def format_exception(error: BaseException) -> str:
    """Return the message for an expected exception, without its type or error number."""
    if isinstance(error, MemoryError):
        return "out of memory; use fewer rows or columns"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def print_diagnostic(severity: str, message: object) -> None:
    """Write `message` to standard error as one line, prefixed with `severity`."""
    line = escape_control_characters(" ".join(str(message).splitlines()))
    print(f"itlearn: {severity}: {line}", file=sys.stderr)
