import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from experiments.gradients.expected_gradient import closed_forms, experiment

KEY, TOSSES = jax.random.key(3), 5


def tosses(parameters, key):
    """Heads times a prize, and a large constant. Only the prize has a pathwise gradient."""
    chance = parameters["root"] ** 2
    heads = jax.random.uniform(key, (TOSSES,)) < chance
    propensity = jnp.where(heads, chance, 1 - chance)
    infos = jb.Info(heads, propensity, jnp.log(propensity), heads, heads, heads)
    halves = [jax.tree.map(lambda leaf, s=s: leaf[s], infos) for s in (np.s_[:2], np.s_[2:])]
    return 100 + parameters["prize"] * jnp.sum(heads), halves


def of_tosses(root=0.6, prize=2, key=KEY, **settings):
    settings.setdefault("reps", 4001)
    return jb.expected_gradient(tosses, {"root": root, "prize": prize}, key, **settings)


@pytest.mark.slow
def test_regret_and_squared_standard_error_match_their_closed_forms():
    found = jb.expected_gradient(experiment, 0.3, KEY, reps=1024, mode="forward")
    exact = jax.jacfwd(closed_forms)(0.3)
    assert np.all(abs(found.value - closed_forms(0.3)) < 4 * found.value_stderr)
    assert np.all(abs(found.gradient - exact) < 4 * found.gradient_stderr)
    assert np.all(found.gradient_stderr < 0.1 * abs(exact))
    assert found.failed == 0

    # A traced epsilon out of range cannot raise. The regret of its skipped rounds must not count.
    invalid = jb.expected_gradient(experiment, 1.5, KEY, reps=1024, mode="forward")
    assert invalid.failed == 1024
    assert np.isnan(invalid.value).all() and np.isnan(invalid.gradient).all()


def test_the_baseline_removes_a_constant_from_the_noise():
    found = of_tosses()
    for name, exact in {"root": 2 * 0.6 * 2 * TOSSES, "prize": 0.36 * TOSSES}.items():
        assert abs(found.gradient[name] - exact) < 4 * found.gradient_stderr[name] < 0.1 * exact


def test_mode_and_chunk_change_nothing():
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4),
        of_tosses(),
        of_tosses(mode="forward", chunk=1000),
    )


@pytest.mark.parametrize("reps", [2, 200])
def test_over_many_keys_it_is_unbiased_and_its_standard_error_is_honest(reps):
    keys = jax.random.split(KEY, 2000)
    found = jax.vmap(lambda key: of_tosses(key=key, reps=reps))(keys)
    gradients = found.gradient["root"]
    assert abs(gradients.mean() - 12) < 4 * gradients.std() / np.sqrt(len(keys))
    if reps > 2:
        ratio = np.sqrt(np.mean(found.gradient_stderr["root"] ** 2)) / gradients.std()
        assert abs(ratio - 1) < 4 / np.sqrt(2 * len(keys))


def test_differentiating_the_result_again_keeps_the_score_term():
    def slopes(key):
        return jax.jacfwd(lambda root: of_tosses(root, key=key, reps=200)[:2])(0.6)

    first, second = jax.vmap(slopes)(jax.random.split(KEY, 500))
    for sample, exact in [(first, 12), (second["root"], 20), (second["prize"], 6)]:
        assert abs(sample.mean() - exact) < 4 * sample.std() / np.sqrt(len(sample)) < 0.2 * exact


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reps": 1}, "reps must be at least 2"),
        ({"chunk": 0}, "chunk must be at least 1"),
        ({"mode": "back"}, "mode must be one of reverse, forward"),
        ({"root": np.nan}, "parameters must be finite"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        of_tosses(**settings)


@pytest.mark.parametrize("wrong", [lambda x, key: x, lambda x, key: (x, x), lambda x, key: (x, [])])
def test_an_experiment_without_infos_is_refused(wrong):
    with pytest.raises(ValueError, match=r"must return \(outcome, infos\)"):
        jb.expected_gradient(wrong, 1.0, KEY, reps=2)
