"""Writing a file so that it is either whole or absent."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside `target` to write to, and rename it into place if all goes well."""
    target = target.resolve()
    if target.is_dir():
        raise ValueError(f"cannot write {target}: it is a folder")
    if target.parent.is_file():
        raise ValueError(f"cannot write {target}: {target.parent} is a file, not a folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".jaxhmm-{secrets.token_hex(6)}.part")
    try:
        partial.touch(target.stat().st_mode if target.exists() else 0o666, exist_ok=False)
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        partial.unlink(missing_ok=True)
