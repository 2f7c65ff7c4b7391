"""Saving and loading."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit import policies
from jaxbandit._storage.migrations import VERSION

from .saved_states import FOLDER, METHODS, SHAPE, advanced, new_state

RESUME_THEN_DIE = """
import os, signal, sys
import numpy as np
import jaxbandit as jb
from tests.storage.saved_states import METHODS, advanced

for method in METHODS:
    state = advanced(jb.load(f"{sys.argv[1]}/{method}"), 1)
    jb.save(state, f"{sys.argv[1]}/{method} resumed")

write_array = np.lib.format.write_array
def write_until_killed(file, array, **options):
    write_array(file, array, **options)
    if array.size > 5000:
        os.kill(os.getpid(), signal.SIGKILL)
np.lib.format.write_array = write_until_killed
jb.save(state, f"{sys.argv[1]}/gram")
"""


def assert_identical(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


@pytest.fixture(scope="module")
def states():
    return {method: advanced(new_state(method), 0) for method in METHODS}


@pytest.fixture(scope="module")
def folder(states, tmp_path_factory):
    """What a second process leaves: it resumes each state, and is killed while saving over one."""
    folder = tmp_path_factory.mktemp("saved")
    for method, state in states.items():
        jb.save(state, folder / method)
    command = [sys.executable, "-c", RESUME_THEN_DIE, folder]
    ended = subprocess.run(command, cwd=FOLDER.parents[2], capture_output=True, text=True)
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_new_process_carries_on_bit_for_bit(states, folder, method):
    assert_identical(jb.load(folder / f"{method} resumed"), advanced(states[method], 1))


def test_a_kill_while_saving_leaves_the_earlier_file_whole(states, folder):
    (draft,) = folder.glob(".gram.*.part")
    assert draft.stat().st_size > 0
    assert_identical(jb.load(folder / "gram"), states["gram"])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.npz")), ids=lambda path: path.stem)
def test_files_of_every_version_give_the_estimates_that_they_gave(path):
    state, expected = jb.load(path), jb.load_extra(path)
    entries = jb.entries(state, arm=1)
    assert (state.round, state.skipped) == expected["counts"]
    assert_allclose(entries.value, expected["value"], atol=1e-5)
    # Before format 3, the likelihood's variances had other corrections for the learner's error.
    converted = path.stem in ("gram-1", "gram-2", "newton-2")
    assert_allclose(entries.stderr, expected["stderr"], rtol=0.025 if converted else 1e-3)
    assert_allclose(jb.learner_estimate(state), expected["learner"], atol=1e-5)

    later = advanced(state, 1)
    entries, truth = jb.entries(later, arm=1), jb.environments.low_rank(SHAPE, (1.0, 1.0)).matrices
    assert (later.round, later.skipped) == (3998, 2)
    assert np.max(np.abs(entries.value - truth[1]) / entries.stderr) < 4.5
    assert jb.diagnose(later).status == jb.Status.SKIPPED_ROUNDS


@pytest.mark.parametrize("name", [name for name in policies.__all__ if name != "Policy"])
def test_every_built_in_policy_needs_no_like(states, tmp_path, name):
    state = replace(states["gram"], policy=jax.tree.map(jnp.float32, getattr(policies, name)()))
    jb.save(state, tmp_path / "state")
    assert_identical(jb.load(tmp_path / "state"), state)


def test_a_batch_of_states_comes_back(states, tmp_path):
    batch = jax.tree.map(lambda leaf: np.stack([leaf, 2 * np.asarray(leaf)]), states["paper"])
    jb.save(batch, tmp_path / "batch")
    assert_identical(jb.load(tmp_path / "batch"), batch)
    assert_identical(jb.load(tmp_path / "batch", like=states["paper"]), batch)


def test_like_supplies_code_and_the_file_supplies_numbers(tmp_path):
    def noisy(step_size):  # its state holds a key
        return optax.noisy_sgd(step_size, key=0)

    like = jb.init(
        SHAPE,
        2,
        method="paper",
        start=np.ones((2, *SHAPE)),
        epsilon=lambda t: 1 / t,
        optimizer=noisy,
    )
    keyed = jax.dtypes.prng_key
    state = jax.tree.map(
        lambda x: jax.random.split(x[0]) if jax.dtypes.issubdtype(x.dtype, keyed) else x + 1, like
    )
    jb.save(state, tmp_path / "state")
    with pytest.raises(ValueError, match=r"estimator\.optimizer is your own code.*like="):
        jb.load(tmp_path / "state")
    loaded = jb.load(tmp_path / "state", like=like)
    assert jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), loaded, state))


def test_a_like_from_another_experiment_is_refused(states, folder):
    gram = states["gram"]
    with pytest.raises(ValueError, match="like's estimator is"):
        jb.load(folder / "gram", like=states["paper"])
    with pytest.raises(ValueError, match="like's arms is 3"):
        jb.load(folder / "gram", like=replace(gram, arms=3))
    with pytest.raises(ValueError, match="differ in learner/"):
        jb.load(folder / "gram", like=replace(gram, learner=states["paper"].learner))
    with pytest.raises(ValueError, match="but must have"):
        jb.load(folder / "gram", like=replace(gram, sums=jax.tree.map(jnp.sum, gram.sums)))


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
nested = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["array", "dict", "key", 3, (1, 2)]), inner)
    ),
    max_leaves=8,
)


@given(extra=nested)
def test_any_plain_extra_comes_back(states, folder, extra):
    jb.save(states["paper"], folder / "extra", extra=extra)
    assert repr(jb.load_extra(folder / "extra")) == repr(extra)


def test_extra_may_hold_arrays_and_keys_and_a_refusal_loses_nothing(states, tmp_path):
    path, key = tmp_path / "state", jax.random.key(5, impl="rbg")
    jb.save(states["paper"], path, extra=[key, np.arange(3.0), jnp.int32(4), np.array(["é"])])
    for bad in ({1, 2}, np.array([None])):
        with pytest.raises(ValueError, match="extra may hold"):
            jb.save(states["gram"], path, extra=[bad])
    found, floats, number, text = jb.load_extra(path)
    assert found == key and floats.dtype == "float64" and floats.tolist() == [0, 1, 2]
    assert (number, text.tolist()) == (4, ["é"])
    assert [file.name for file in tmp_path.iterdir()] == ["state"]


@given(share=st.floats(0, 0.9999))
def test_a_truncated_file_is_refused(folder, share):
    content = (folder / "paper").read_bytes()
    (folder / "cut").write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="truncated or damaged"):
        jb.load(folder / "cut")


def test_damaged_and_foreign_files_are_refused(folder, tmp_path):
    content = bytearray((folder / "gram").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "flipped").write_bytes(content)
    np.savez(tmp_path / "other.npz", context=np.zeros(3))
    np.savez(tmp_path / "pickled.npz", header=np.array([{}]))
    np.save(tmp_path / "plain.npy", np.zeros(3))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a file that save wrote"):
            jb.load(path)


def test_a_newer_version_is_refused(folder, tmp_path):
    arrays = dict(np.load(folder / "gram"))
    header = json.loads(arrays["header"].item()) | {"version": VERSION + 1}
    np.savez(tmp_path / "new.npz", **arrays | {"header": np.bytes_(json.dumps(header))})
    with pytest.raises(ValueError, match=f"version {VERSION + 1}.*Upgrade"):
        jb.load(tmp_path / "new.npz")


def test_float64_needs_x64_and_float32_stays_float32(states, folder, tmp_path):
    def widened(leaf):
        return np.asarray(leaf, "float64" if leaf.dtype == "float32" else leaf.dtype)

    wide = jax.tree.map(widened, states["gram"])
    jb.save(wide, tmp_path / "wide")
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jb.load(tmp_path / "wide")
    with jax.enable_x64(True):
        assert_identical(jb.load(tmp_path / "wide"), wide)
        assert_identical(jb.load(folder / "gram"), states["gram"])


def test_only_a_concrete_state_can_be_saved(states, tmp_path):
    with pytest.raises(ValueError, match="must be a State, but is a tuple"):
        jb.save((states["gram"], None), tmp_path / "state")
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda state: jb.save(state, tmp_path / "state"))(states["gram"])
