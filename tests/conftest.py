import gc
import os
from importlib.metadata import version
from pathlib import Path

# Compiling, not running, is what takes the tests' time, so they ask for less optimised code.
# The package still optimises its own long programs, as it does for users.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# Every core has a worker already, so splitting a compilation between threads only adds work.
FLAGS = "--xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):
    FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", FLAGS)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import hypothesis
import jax
import pytest

# Shrinking a failure would run an experiment hundreds of times.
PHASES = hypothesis.Phase.explicit, hypothesis.Phase.generate
hypothesis.settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None, phases=PHASES
)
hypothesis.settings.load_profile("quick")

# Tracing makes many small objects, and each full collection walks all that JAX has cached.
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """Workers and subprocesses compile each program once between them."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    cache = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Each program maps memory, and XLA crashes at Linux's limit of 65,530 maps a process."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="module")
def quick_disk():
    """For tests that make thousands of calls, and are not about waiting for the disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxbandit._storage.journal.SYNCHRONOUS", "OFF")
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
