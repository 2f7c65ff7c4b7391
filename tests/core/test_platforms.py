"""`JAX_PLATFORMS` may leave the CPU out. Here a CPU under another name stands in for a GPU."""

import os
import subprocess
import sys

PROGRAM = """
import jax, numpy as np, pytest
from jax._src import xla_bridge
import jaxbandit as jb

xla_bridge.register_backend_factory("other", xla_bridge.make_cpu_client)
with pytest.raises(RuntimeError):
    jax.devices("cpu")

generator = np.random.default_rng(0)
Xs, actions = generator.normal(size=(2000, 2, 2)), generator.integers(2, size=2000)
rewards = actions * Xs[:, 0, 0] + 0.1 * generator.normal(size=2000)
log = {"context": Xs, "action": actions, "reward": rewards, "propensity": np.full(2000, 0.5)}
found = jb.analyze(log, method="gram", rank=2).entries
assert np.all(abs(found.value[1] - np.diag([1, 0])) < 4 * found.stderr[1])
assert jb.environments.from_labels(Xs, Xs[:, 0, 0] > 0, rank=1).optimal_value() > 0.9
"""


def test_work_in_double_precision_needs_no_cpu_back_end():
    variables = os.environ | {"JAX_PLATFORMS": "other"}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
