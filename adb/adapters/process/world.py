"""A paired world's process. It is forked with the adapter imported, and killed when it is done."""

import atexit
import gc
import os
import pickle
import socket
import threading
import time
import traceback
from contextlib import suppress
from typing import NoReturn

from adb.adapters.process.dispatch import Dispatcher
from adb.adapters.process.loading import methods_of
from adb.adapters.process.protocol import Launch, Request, Shape

_SECONDS_TO_FINISH_DELETING = 2
# A pool's threads wait for more work, and so never end.
_POOL_THREADS = ("ThreadPoolExecutor", "asyncio_", "AnyIO worker")
_NOT_DELETIONS = ("write", "recall", "inspect", "chat", "consolidate")


class World(Dispatcher):
    """It has one user."""

    def __init__(self, kind: type | None, source: Launch) -> None:
        super().__init__(kind, source)
        self._opened_as = ("", "")
        self._deleting: list[threading.Thread] = []
        # The closed adapter's lists and dictionaries, pickled.
        self._bookkeeping: dict[str, bytes] = {}

    def serve(self, channel: socket.socket) -> NoReturn:
        atexit._clear()  # Those of the import are not this world's to run.
        try:
            super().serve(channel)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def call(self, request: Request) -> object:
        before = threading.enumerate()
        value = super().call(request)
        if request.method not in _NOT_DELETIONS:
            started = (each for each in threading.enumerate() if each not in before)
            self._deleting += [each for each in started if not each.name.startswith(_POOL_THREADS)]
        return value

    def on_open(self, user_id: str, workdir: str) -> Shape | None:
        self._opened_as = (user_id, workdir)
        return super().on_open(user_id, workdir)

    def on_rebuild(self) -> None:
        """Build it again to clean up. It must know the records, as the closed one did."""
        self.on_open(*self._opened_as)
        for name, pickled in self._bookkeeping.items():
            if not getattr(self._adapter, name, None):
                setattr(self._adapter, name, pickle.loads(pickled))

    def on_look(self) -> bool:
        """Return whether any of its own code runs when it ends."""
        has_method = "close" in methods_of(self._adapter) or hasattr(self._adapter, "__del__")
        return has_method or atexit._ncallbacks() > 0

    def on_finish_deleting(self) -> bool:
        deadline = time.monotonic() + _SECONDS_TO_FINISH_DELETING
        for thread in self._deleting:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._deleting)

    def on_close(self, user_id: str) -> None:
        """Do all that happens when a program ends."""
        self._keep_bookkeeping()
        adapter = self._adapter  # Exit handlers run before finalisers.
        if adapter is not None:
            super().on_close(user_id)
        atexit._run_exitfuncs()
        del adapter
        gc.collect()  # Files that it left open are flushed.

    @property
    def _adapter(self) -> object:
        return self.adapters.get(self._opened_as[0])

    def _keep_bookkeeping(self) -> None:
        for name, value in getattr(self._adapter, "__dict__", {}).items():
            if isinstance(value, dict | list | set):
                with suppress(Exception):  # It holds a connection, say.
                    self._bookkeeping[name] = pickle.dumps(value)
