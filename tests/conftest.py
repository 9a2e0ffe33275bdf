import os

import jax
import pytest

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_compilations(tmp_path_factory):
    """Workers and subprocesses share compiled code for this run, and the user's own cache is left alone."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))
    os.environ |= {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2"}
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
