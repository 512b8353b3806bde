"""Files that appear whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def temporary_name(folder: Path) -> Path:
    """Returns a hidden path that no other writer uses."""
    return folder / f".{uuid.uuid4().hex}.tmp"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` once it is complete and on the disk."""
    temporary = temporary_name(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}; what was finished is safe") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def publish(path: Path, content: bytes | memoryview) -> None:
    with writing(path) as file:
        file.write(content)


def claim(path: Path, content: bytes) -> bool:
    """Writes a file into a folder of its own, unless that is taken. Of several writers, exactly one succeeds."""
    staging = temporary_name(path.parents[1])
    try:
        publish(staging / path.name, content)
        # Renaming a folder onto one that holds files fails.
        staging.rename(path.parent)
    except OSError:
        if not path.parent.exists():
            raise
        return False
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return True
