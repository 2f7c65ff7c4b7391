import os
from importlib.metadata import version

# Compiling, not running, is what takes the tests' time, so they ask for less optimised code.
FLAGS = "--xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.10."):
    FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", FLAGS)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import hypothesis
import jax
import pytest

hypothesis.settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """Workers and subprocesses compile each program once between them."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    cache = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session", autouse=True)
def optimised_studies():
    """Studies are compiled ahead of time, and run for long enough to repay some optimisation."""
    plain = jax.stages.Lowered.compile

    def optimised(lowered, compiler_options=None, **keywords):
        options = (compiler_options or {}) | {"xla_backend_optimization_level": 1}
        return plain(lowered, options, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.stages.Lowered, "compile", optimised)
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
