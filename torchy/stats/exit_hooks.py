"""Runs one action when the process ends, in whichever way, and again in each forked child."""

import atexit
import multiprocessing.util
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType

# After multiprocessing has joined its queues and children.
_LAST_FINALIZER = -1000


class ExitHook:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._rearm()
        atexit.register(self._run)
        # multiprocessing's forked children leave through os._exit, which skips atexit. They run
        # its finalizers, but start by forgetting those of their parent.
        self._add_finalizer()
        multiprocessing.util.register_after_fork(self, ExitHook._add_finalizer)
        os.register_at_fork(after_in_child=self._rearm)
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def _rearm(self) -> None:
        self._started = False
        self._finished = False
        self._terminated = False

    def _add_finalizer(self) -> None:
        multiprocessing.util.Finalize(None, self._run, exitpriority=_LAST_FINALIZER)

    def _run(self) -> None:
        if self._started:
            return
        self._started = True
        try:
            self._action()
        finally:
            self._finished = True
            if self._terminated:
                _die_of_sigterm()

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        if signal.getsignal(signal.SIGTERM) != self._on_sigterm:
            return  # The program's own handler chains to this one, and decides whether to exit.
        self._terminated = True
        if self._finished:
            _die_of_sigterm()
        # If the signal interrupted the action, the action goes on and then ends the process.
        self._run()


def _die_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
