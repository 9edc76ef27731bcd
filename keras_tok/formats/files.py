"""Reads files, and raises errors that include the path."""

import codecs
import contextlib
import fcntl
import gc
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

type PathLike = str | os.PathLike[str]


class InvalidFileError(ValueError):
    """A `ValueError` whose message already includes the path of the file."""


@contextlib.contextmanager
def report_file_errors(source: object) -> Iterator[None]:
    """Converts the errors that invalid contents cause to a `ValueError` that names `source`.

    If `source` is not a string or a path, errors propagate unchanged.
    """
    prefix = f"Cannot read {source}: " if isinstance(source, str | os.PathLike) else ""
    try:
        yield
    except InvalidFileError:
        raise
    except ValueError as error:
        if not prefix:
            raise
        raise InvalidFileError(f"{prefix}{error}") from error
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        if not prefix:
            raise
        cause = f"missing key {error}" if isinstance(error, KeyError) else error
        raise InvalidFileError(f"{prefix}It is corrupt or in another format ({cause}).") from error


@contextlib.contextmanager
def pause_garbage_collector() -> Iterator[None]:
    """Disables the garbage collector, which parsing a large file would trigger several times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def lock_directory(directory: Path, *, is_exclusive: bool) -> Iterator[None]:
    """Serializes saves and loads across threads and processes, if the file system has locks."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def read_bytes(path: PathLike) -> bytes:
    data = Path(path).read_bytes()
    with report_file_errors(path):
        if not data.removeprefix(codecs.BOM_UTF8).strip():
            raise ValueError("It is empty. Save or download it again.")
        if data.startswith(b"version https://git-lfs"):
            raise ValueError("It is a Git LFS pointer. Fetch the file itself with `git lfs pull`.")
    return data


def read_text(path: PathLike) -> str:
    with report_file_errors(path):
        try:
            return read_bytes(path).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise ValueError(
                f"It is not UTF-8 text ({error.reason} at byte {error.start}). It may be "
                "truncated, in another encoding, or the wrong file."
            ) from error


def read_lines(path: PathLike) -> list[str]:
    """Splits a file at LF and CRLF only, since a token may contain any other line separator."""
    with report_file_errors(path):
        lines = [line.removesuffix("\r") for line in read_text(path).rstrip("\r\n").split("\n")]
        if len(lines) == 1 and "\r" in lines[0]:
            raise ValueError("Its lines end with CR alone. Save it with LF or CRLF line endings.")
    return lines


def read_json_object(path: PathLike) -> dict[str, Any]:
    with report_file_errors(path):
        try:
            value = json.loads(read_text(path))
        except json.JSONDecodeError as error:
            raise ValueError(f"It is truncated, or is not JSON ({error}).") from error
        if not isinstance(value, dict):
            raise ValueError(f"Expected a JSON object, but it contains a {type(value).__name__}.")
        return value
