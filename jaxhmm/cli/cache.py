"""Keeping compiled programs between runs, since making them takes longer than cleaning a short file.

JAX's own cache spares the compiler's work for every command. The denoiser's programs are also kept whole, which spares
tracing and lowering them just to look them up.
"""

import hashlib
import os
import pickle
import platform
import re
import secrets
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize

import jaxhmm
from jaxhmm._runtime.compiling import block_options
from jaxhmm.cli import memory
from jaxhmm.denoising.running import run_jitted
from jaxhmm.devices import on_cpu
from jaxhmm.media.atomic import replacing

MAX_BYTES = 2**28

_one_at_a_time = threading.Lock()


def _enabled() -> bool:
    return bool(jax.config.values["jax_enable_compilation_cache"])


def _folder() -> Path | None:
    name = jax.config.values["jax_compilation_cache_dir"]
    return Path(name) if name and _enabled() else None


def _private_folder() -> Path | None:
    """Make the default folder. Whoever can write to it can run code here, so it must be this user's alone."""
    with suppress(OSError, RuntimeError, KeyError):  # the last two, for a user with no home folder
        folder = platformdirs.user_cache_path("jaxhmm")
        if folder.is_absolute():
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid():
                folder.chmod(0o700)
                return folder
    return None


def cache_compilations() -> None:
    """Turn on JAX's cache, unless the user has, and keep it whole and bounded."""
    if folder := _folder():
        trim(folder, "jaxhmm-*")  # the rest of a folder that the user chose may be other programs'
    elif _enabled() and (folder := _private_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        trim(folder, "*")
    if folder and getattr(warnings.showwarning, "func", None) is not _repair:
        warnings.filterwarnings("always", "Error reading persistent compilation cache")
        warnings.showwarning = partial(_repair, warnings.showwarning)


def _repair(show: Callable[..., None], message: Warning | str, *details: Any) -> None:
    """Show a warning, unless it is JAX's that its cache failed, which costs only a compilation.

    JAX never replaces an entry that it cannot read. It names only the function, so all of that one's entries go.
    """
    failure = re.match(r"Error (reading|writing) persistent compilation cache entry for '(\w+)'", str(message))
    if not failure:
        return show(message, *details)
    if failure[1] == "reading" and (folder := _folder()):
        _forget(folder, failure[2])


def _forget(folder: Path, function: str) -> None:
    for path in folder.glob(f"{function}-*-cache"):
        with suppress(OSError):
            path.unlink()


def trim(folder: Path, pattern: str) -> None:
    """Remove the entries that were used longest ago, until they fit in `MAX_BYTES`."""
    with suppress(OSError):  # another process may be at the same work
        entries = [(path.stat(), path) for path in folder.glob(pattern)]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
            if (total := total + status.st_size) > MAX_BYTES:
                path.unlink()


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


@cache
def _installation() -> str:
    """All that a compiled program depends on but its arguments: the code, the settings and the machine."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(jaxhmm.__file__).parent.rglob("*.py")))
    settings = sorted(item for item in os.environ.items() if re.match(r"(JAX|XLA)_(?!.*CACHE)", item[0]))
    device, cpuinfo = jax.local_devices()[0], Path("/proc/cpuinfo")
    # Code is compiled for this processor's instructions, and hosts may share a home folder.
    features = re.findall(r"(?m)^(?:flags|Features)\b.*", cpuinfo.read_text()) if cpuinfo.exists() else []
    software = jax.__version__, jax.lib.__version__, device.client.platform_version, platform.python_version()
    return ascii((_digest(sources), settings, software, features[:1] or platform.node(), device.device_kind))


@cache
def _program(folder: Path, function: Callable, structure: Any, shapes: tuple, settings: tuple, x64: bool) -> Callable:
    key = _installation(), function.__module__, function.__name__, structure, shapes, settings, x64
    path = folder / f"jaxhmm-{_digest(ascii(key).encode()).decode()}"
    check, _, data = (path.read_bytes() if os.access(path, os.R_OK) else b"").partition(b"\n")
    if check == _digest(data):
        if b"lapack_" in data:  # JAX binds LAPACK when it first lowers a call to it, and would crash without
            jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), "float32"))
        code, arguments, results = pickle.loads(data)
        return deserialize_and_load(code, arguments, results, execution_devices=jax.local_devices()[:1])

    def flat(*leaves: Any) -> Any:
        return function(*structure.unflatten(leaves), **dict(settings))

    # A program that came from JAX's cache is saved without its code. A new name keeps that cache out of it.
    flat.__name__ = f"denoiser_{secrets.token_hex(8)}"
    options = block_options() if on_cpu() else None
    program = (
        jax.jit(flat, compiler_options=options).lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
    )
    _forget(folder, f"jit_{flat.__name__}")
    with suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        data = pickle.dumps(serialize(program))
        with replacing(path) as saved:
            saved.write_bytes(_digest(data) + b"\n" + data)
    memory.release()
    return program


def run_cached(function: Callable[..., Any], *arrays: Any, **settings: Any) -> Any:
    """Call one of the denoiser's functions, compiled once for each version of the code."""
    folder = _folder()
    if folder is None or not folder.is_dir():
        return run_jitted(function, *arrays, **settings)
    leaves, structure = jax.tree.flatten(arrays)
    shapes = tuple((kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
    with _one_at_a_time:
        program = _program(folder, function, structure, shapes, tuple(settings.items()), jax.enable_x64.value)
    return program(*leaves)
