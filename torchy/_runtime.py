"""Starts the extension in this process."""

import atexit
import dataclasses
import gc
import os
import site
import sysconfig
import threading
from pathlib import Path
from typing import Any

import torch

from torchy import _C, _hooks, compiler
from torchy._hooks.table import Hook
from torchy.compiler.ops import COMPLEX, POINTWISE
from torchy.settings import Settings

_NEVER = 1 << 30

_settings: Settings | None = None


def install(settings: Settings) -> dict[Hook, str]:
    """Make this thread, and every thread started from now on, lazy, if the hooks allow it.

    Returns the hooks that failed, with why.
    """
    global _settings
    _settings = settings
    for name, op in (*POINTWISE.items(), *COMPLEX.items()):
        rule = {k: v for k, v in vars(op).items() if k not in ("lower", "loops_differ")}
        rule["exact"] = op.exact and not op.loops_differ
        _C.define_pointwise(name, **rule)
    _C.start(
        load_kernel=_load_kernel,
        own_folders=[*_prefixes(Path(__file__).parent), b"<frozen "],
        torch_folders=_prefixes(Path(torch.__file__).parent),
        library_folders=_prefixes(
            sysconfig.get_path("stdlib"),
            site.getusersitepackages(),
            *site.getsitepackages(),
            # Where torch.hub and transformers put the code that they download.
            *(os.path.expanduser(f"~/.cache/{name}") for name in ("torch", "huggingface")),
        ),
        main_thread=threading.main_thread().ident or 0,
    )
    failures = _hooks.install()
    configure()
    _C.reset_counters()
    if not any(hook.essential for hook in failures):
        atexit.register(_C.wait_for_compiler)
        os.register_at_fork(before=_C.flush_before_fork)
        _C.set_enabled(True)
        _C.attach_thread()
    return failures


def configure(**changes: Any) -> None:
    """Flush, change some settings, and forget the kernels and the cost model's records."""
    global _settings
    assert _settings is not None, "install() comes first"
    _settings = dataclasses.replace(_settings, **changes)
    _C.configure(
        backend=_settings.backend,
        verify=_settings.verify,
        check_metadata=_settings.check_metadata,
        routines=_settings.routines,
        packed_limit=_settings.packed_mb << 20,
        pool_limit=_settings.pool_mb << 20,
    )


def _load_kernel(description: str) -> int:
    """Puts off full collections: one walks all of torch, which takes longer than compiling."""
    young, middle, old = before = gc.get_threshold()
    gc.set_threshold(young, middle, max(old, _NEVER))
    ours = gc.get_threshold()
    try:
        return compiler.load_kernel(description)
    finally:
        if gc.get_threshold() == ours:  # Else another thread has set its own.
            gc.set_threshold(*before)


def _prefixes(*folders: str | Path) -> list[bytes]:
    return [os.fsencode(os.path.join(folder, "")) for folder in folders]
