"""How programs are compiled: with no more effort than they repay, and only once."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax
import jaxlib.version

try:
    from jax.extend.core import get_opaque_trace_state
except ImportError:  # JAX 0.8 keeps it here.
    from jax.core import get_opaque_trace_state  # pyright: ignore[reportAttributeAccessIssue]

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

MAX_UNOPTIMISED_BYTES = 2**20
"""Up to this much data, optimising a program costs more than hundreds of calls would save."""

MAX_CACHE_BYTES = 2**30

OLDER_EMITTERS = jaxlib.version.__version__.startswith("0.10.")
"""XLA's older code generator for CPUs, while it lasts, takes half the time and is no slower."""

with jax.core.eval_context():  # pyright: ignore[reportAttributeAccessIssue]
    _NO_TRACE = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether a call runs at once, outside any `jit`, `vmap` or `grad`."""
    return get_opaque_trace_state() == _NO_TRACE


def eager_on_cpu() -> bool:
    return is_eager() and _on_cpu()


@functools.cache
def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def cpu_options(optimised: bool) -> dict[str, Any]:
    """The compiler's options for a CPU. A flag that the user has set in `XLA_FLAGS` stands."""
    options = {"xla_backend_optimization_level": int(optimised)}
    options["xla_cpu_prefer_vector_width"] = 512  # Narrower CPUs use what they have.
    options |= {"xla_cpu_use_fusion_emitters": False} if OLDER_EMITTERS else {}
    return {name: x for name, x in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def precisely(
    function: Callable[Parameters, Result], for_cpu: bool = False
) -> Callable[Parameters, Result]:
    """A function with full-precision products: a GPU's default, TF32, keeps three digits.

    A CPU's default is full precision, and asking for the highest costs it its fast kernels. So a
    program that is `for_cpu` does not ask, and nor do the functions inside one.
    """

    @functools.wraps(function)
    def precise(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        inside_one = _on_cpu() and jax.config.jax_default_matmul_precision == "default"  # pyright: ignore[reportAttributeAccessIssue]
        with jax.default_matmul_precision("default" if for_cpu or inside_one else "highest"):
            return function(*args, **kwargs)

    return precise


def always(*args: Any, **kwargs: Any) -> bool:
    """For programs that loop for long, however small their arguments are."""
    return True


def is_large(*args: Any, **kwargs: Any) -> bool:
    """Whether these arguments hold enough data to repay an optimised program."""
    leaves = jax.tree.leaves((args, kwargs))
    return sum(getattr(leaf, "nbytes", 0) for leaf in leaves) > MAX_UNOPTIMISED_BYTES


def compiled(
    function: Callable[Parameters, Result],
    optimise: Callable[..., bool] = is_large,
    **options: Any,
) -> Callable[Parameters, Result]:
    """`jax.jit` with full-precision products, which on a CPU optimises only if that pays.

    `optimise` decides from the arguments' shapes, never from timings, so that the same call always
    gives the same bits. Inside a trace, the outer program's options apply.
    """
    nested, for_cpu = jax.jit(precisely(function), **options), precisely(function, for_cpu=True)
    eager = [jax.jit(for_cpu, compiler_options=cpu_options(x), **options) for x in (False, True)]

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return (eager[optimise(*args, **kwargs)] if eager_on_cpu() else nested)(*args, **kwargs)

    return call


def cache_compilations(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled programs on disk, so that the next Python process need not compile them.

    This turns on JAX's persistent cache for the whole process. Once it holds 1 GiB, the programs
    used least recently are dropped. The folder holds code that is run, so let no one else write
    to it. A cache that JAX has been given already, as by `JAX_COMPILATION_CACHE_DIR`, is left as
    it is unless `folder` is given.

    Args:
        folder: By default `jaxbandit/compiled` in `$XDG_CACHE_HOME`, or else in `~/.cache`.

    Examples:
        >>> jb.cache_compilations()
    """
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    if folder is None and jax.config.jax_compilation_cache_dir:  # pyright: ignore[reportAttributeAccessIssue]
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    jax.config.update("jax_compilation_cache_dir", str(folder or home / "jaxbandit" / "compiled"))
    jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    reset_cache()  # JAX looks at these settings only once, when it first compiles.
