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

hypothesis.settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")

# Tracing makes many small objects, and each full collection walks all that JAX has cached.
gc.set_threshold(100_000)

SLOW_FILES = (
    "test_numbers.py",
    "test_figures.py",
    "test_study.py",
    "test_docs.py",
    "test_docstrings.py",
    "test_examples.py",
    "test_study_command.py",
    "test_driver.py",
    "test_gradients.py",
    "test_interface.py",
    "test_storage.py",
    "test_departures.py",
    "test_arguments.py",
    "test_experiment.py",
)

SLOWEST = (
    "experiments/test_figures.py",
    "test_examples.py",
    "test_expected_gradient.py",
    "test_the_numbers_are_the_same_as_users_compile_them",
    "test_our_own_estimators_pass",
    "test_several_devices_give_the_same_results",
    "test_two_processes_give_the_same_results",
    "test_a_killed_study_goes_on",
    "test_a_link_gives_a_study_of_newton",
    "test_a_grid_is_its_points_run_one_by_one",
    "test_results_depend_only_on_the_seed",
    "test_a_replication_can_be_replayed_alone",
    "test_a_whole_experiment_matches_central_differences",
    "test_an_experiment_lowers_for_accelerators_at_full_precision[tpu",
    "test_a_broken_estimator_fails_with_its_cause",
    "test_a_monte_carlo_error_is_the_spread_over_studies",
    "test_a_value_that_noise_among_many_arms",
    "test_examples_run[gradients.md]",
    "test_study_command.py",
    "test_derivatives_in_the_rewards_match_finite_differences",
    "test_playing_the_items_that_look_best",
    "test_the_correction_removes_the_bias_of_unweighted_rounds",
    "test_equal_arms_are_seldom_rejected_after_a_cold_start",
    "test_doubly_robust_intervals_cover_when_exploration_fades",
    "test_entries_and_covariates_cover_under_a_link",
    "test_too_low_a_rank_is_found_with_fewer_pulls_than_entries",
    "test_closed_forms_hold_from_the_truth_with_no_steps",
    "test_questions_about_some_of_three_arms",
    "test_vmap_of_scan_reaches_epsilon_and_a_wrong_one_shows_in_the_status[gram",
    "test_vmap_of_scan_reaches_epsilon_and_a_wrong_one_shows_in_the_status[newton",
    "test_a_new_arm_leaves_the_others_answers_alone_and_then_learns[gram",
    "test_a_new_arm_leaves_the_others_answers_alone_and_then_learns[newton",
    "test_a_new_process_carries_on_bit_for_bit",
    "test_kills_lose_nothing",
    "test_a_learner_that_strays",
)
"""Left to `make test-slow`. Each compiles long programs of its own, or runs a long study."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Slow files go first, so that no worker is left alone with one at the end."""
    for item in items:
        if any(part in item.nodeid for part in SLOWEST):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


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


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
