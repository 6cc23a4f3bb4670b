"""Where networks train."""

from importlib.util import find_spec


def on_accelerator() -> bool:
    """JAX reaches GPUs and TPUs through plugins. Without one, the answer needs no import of JAX."""
    if not (find_spec("jax_plugins") or find_spec("libtpu")):
        return False
    import jax

    return jax.default_backend() != "cpu"
