"""Compile a training program quickly, and keep it between runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from deconfound.learners.nets.device import on_accelerator

# Folds, not products, share the cores; and small networks gain nothing from a higher level.
CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_multi_thread_eigen": False}
# Compiles in half the time, and runs up to a fifth slower.
SHORT_RUN_OPTIONS = {"xla_cpu_use_fusion_emitters": False}


def _private_folder() -> Path | None:
    """Compiled programs are code, so they are kept only where no one else can write."""
    with suppress(OSError, RuntimeError):
        if hasattr(os, "getuid"):
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deconfound"
            folder.mkdir(0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o077 and os.access(folder, os.W_OK):
                return folder
    return None


@contextmanager
def _disk_cache() -> Iterator[None]:
    """Turn on JAX's persistent cache for a while, unless the user has chosen a folder for it or turned it off."""
    given = jax.config.values
    chosen = given["jax_compilation_cache_dir"] or not given["jax_enable_compilation_cache"]
    if chosen or not (folder := _private_folder()):
        yield
        return
    ours = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": 0.0}

    def configure(settings: dict[str, Any]) -> None:
        for name in ours:
            jax.config.update(name, settings[name])
        reset_cache()

    configure(ours)
    try:
        yield
    finally:
        configure(given)


def compile_program(program: jax.stages.Lowered, *, long: bool) -> jax.stages.Compiled:
    """`long` says that the running time matters more than the compiling time."""
    choices = [] if on_accelerator() else [CPU_OPTIONS] if long else [CPU_OPTIONS | SHORT_RUN_OPTIONS, CPU_OPTIONS]
    with _disk_cache():
        for options in choices:
            with suppress(jax.errors.JaxRuntimeError):  # this version of XLA lacks one of them
                return program.compile(options)
        return program.compile()
