"""Reading users' files, and writing files so that no reader sees half of one."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import InputError

MAX_JSON_BYTES = 256 * 2**20  # the official training set is under a tenth of this


def read_json(path: Path) -> Any:
    return read_parsed(path, json.loads, "JSON", MAX_JSON_BYTES)


def read_record(path: Path) -> dict[str, Any]:
    """Empty if it is absent or damaged."""
    try:
        content = read_json(path)
    except InputError:
        return {}
    return content if isinstance(content, dict) else {}


def read_parsed(path: Path, parse: Callable[[bytes], Any], language: str, limit: int) -> Any:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
        return parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8. If it is {language}, save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid {language}: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply") from error


def check_format(path: Path, found: object, supported: int) -> None:
    if found != supported:
        raise InputError(f"{path} has format version {found}; this release reads {supported}")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def partial_path(path: Path) -> Path:
    """A hidden, unused name beside `path`, from which a rename is atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `path` once it is whole and on disk."""
    partial = partial_path(path)
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def copy_file(source: Path, path: Path) -> None:
    with replacing(path) as partial:
        shutil.copyfile(source, partial)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))  # JSON can spell half a character


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")
