"""Keeping traced and compiled programs between runs, since making them takes longer than cleaning a short file."""

import contextlib
import hashlib
import os
import threading
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import jax
import platformdirs
from jaxtyping import Array

import jaxhmm
from jaxhmm.cli import memory
from jaxhmm.denoising.plan import Plan
from jaxhmm.denoising.running import Samples, enhance_blocks
from jaxhmm.io.atomic import replacing

_one_at_a_time = threading.Lock()


def _folder() -> Path | None:
    name = jax.config.values["jax_compilation_cache_dir"]
    return Path(name) if name else None


def cache_compilations() -> None:
    """Turn on JAX's own cache. Whoever can write to the folder can run code here, so it is private."""
    if _folder() is not None:
        return
    folder = platformdirs.user_cache_path("jaxhmm")
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
            return
        folder.chmod(0o700)
    except OSError:
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # An entry that cannot be read or written, as on a full disk, costs only a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


@cache
def _program(folder: Path, structure: jax.tree_util.PyTreeDef, shapes: tuple, rate: int, x64: bool) -> Callable:
    sources = b"".join(path.read_bytes() for path in sorted(Path(jaxhmm.__file__).parent.rglob("*.py")))
    facts = ascii((structure, shapes, rate, x64, jax.__version__, jax.default_backend()))
    path = folder / f"jaxhmm-{_digest(sources + facts.encode()).decode()}"
    arguments = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    check, _, data = (path.read_bytes() if os.access(path, os.R_OK) else b"").partition(b"\n")
    if check != _digest(data):
        flat = jax.jit(lambda *leaves: enhance_blocks(*structure.unflatten(leaves), rate))
        data = bytes(jax.export.export(flat)(*arguments).serialize())
        with contextlib.suppress(OSError), replacing(path) as partial:
            partial.write_bytes(_digest(data) + b"\n" + data)
    memory.release()
    program = jax.jit(jax.export.deserialize(bytearray(data)).call).lower(*arguments).compile()
    memory.release()
    return program


def enhance_from_cache(samples: Samples, plan: Plan, rate: int) -> Array:
    """Run `enhance_blocks`, traced once for each version of the code. JAX's cache saves only the compilation."""
    folder = _folder()
    if folder is None or not folder.is_dir():
        return enhance_blocks(samples, plan, rate)
    leaves, structure = jax.tree.flatten((samples, plan))
    shapes = tuple((kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
    with _one_at_a_time:
        program = _program(folder, structure, shapes, rate, jax.enable_x64.value)
    return program(*leaves)
