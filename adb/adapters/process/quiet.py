"""Inside an adapter's process: tell work that is still to be done from what merely waits.

A thread or task is at work if it runs, or sleeps outside any loop. One that sleeps in a loop is
periodic, unless it holds something that the adapter was given and has not yet come round again
with it. One that waits with no time limit is idle, unless it awaits a reply about such a thing.
"""

import ast
import asyncio
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial, wraps
from itertools import islice, takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from adb.adapters.process import family
from adb.adapters.process.loading import is_library, is_ours, is_standard
from adb.adapters.process.programs import Programs

_ARGUMENTS_KEPT = 5000
# A shorter argument could be part of any text, so it counts only where it stands alone.
_SHORTEST_PART = 8
_DEPTH, _WIDTH = 4, 100
_SECONDS_BETWEEN_SAMPLES = 0.0003
# Functions in which a client waits for its server, or a parent for its child. A loop that only
# reads a stream waits for its next job.
_AWAITS_REPLY = {
    *("getresponse", "_receive_response_headers", "_receive_response_body"),
    *("read_response", "_request", "communicate", "_try_wait", "create_connection"),
}
# Below these, a pool's thread runs one job.
_RUNS_ONE_JOB = ("_WorkItem.run", "WorkerThread.run")
_RUNS_A_LOOP = "BaseEventLoop.run_forever"
_LOOPS = ast.While | ast.For | ast.AsyncFor
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class _Job(NamedTuple):
    """A thread, a task or a timer, as it stands now."""

    name: str
    is_pending: bool
    # When a periodic job next wakes, by `time.monotonic`.
    due: float | None = None


class Activity:
    """Make it before the adapter is imported, which may take `time.sleep` by name."""

    def __init__(self, loop: asyncio.AbstractEventLoop, programs: Programs) -> None:
        self._loop = loop
        self._programs = programs
        self._arguments: deque[str] = deque(maxlen=_ARGUMENTS_KEPT)
        # By thread, when its wait ends.
        self._sleeps: dict[int, float] = {}
        # By thread or task: where it slept, what it held there, and when that sleep was due.
        self._seen: dict[int, tuple[object, float]] = {}
        # For one wait: by job, when the round that we wait for is due.
        self._rounds: dict[str, float] = {}
        self._sleepers: set[tuple[int, str]] = set()
        self._wait_id = self._deadline = 0.0
        # The periodic threads that were asleep at the last look, and when each was to wake.
        self._dozing: dict[threading.Thread, float] = {}
        self._note_sleeps()

    def note_call(self, arguments: Iterable[object]) -> None:
        self._programs.note_call()
        self._dozing.clear()
        self._seen.clear()
        for each in arguments:
            if isinstance(each, bytes):
                self._arguments.append(each[:_WIDTH].decode("latin-1"))
            elif isinstance(each, str) and each:
                self._arguments.append(each)

    def pending(self, wait_id: float, seconds: float) -> tuple[list[str], bool]:
        """Return the work that is pending, and whether a periodic job has a round to finish.

        Rounds count only if there is a `wait_id`: each job's first in that wait, if it is due
        within the wait's `seconds`. When another program's job is due can't be seen.
        """
        jobs = [*self._threads(threading.enumerate()), *self._jobs_of(self._loop)]
        pending = [job.name for job in jobs if job.is_pending] + list(self._programs.busy())
        if not wait_id:
            return pending, False
        if self._wait_id != wait_id:
            self._wait_id, self._deadline, self._rounds = wait_id, time.monotonic() + seconds, {}
            self._sleepers = self._programs.sleepers()
        elif self._sleepers:
            self._sleepers &= self._programs.sleepers()
        periodic: dict[str, list[float]] = {}
        for job in jobs:
            if job.due and job.due < self._deadline:
                periodic.setdefault(job.name, []).append(job.due)
        for name, dues in periodic.items():
            self._rounds.setdefault(name, max(dues))
        has_round = any(min(dues) <= self._rounds[name] for name, dues in periodic.items())
        return pending, has_round or bool(self._sleepers)

    def states(self) -> list[tuple[str, object]]:
        """Return, by name, what the application's threads and tasks keep while they loop."""
        frames = [frame for each in sys._current_frames().values() for frame in _stack(each)]
        running = (e.f_locals["self"] for e in frames if e.f_code.co_qualname == _RUNS_A_LOOP)
        tasks = [task for loop in {self._loop, *running} for task in asyncio.all_tasks(loop)]
        frames += [frame for task in tasks for frame in _awaiting(task)]
        return [variable for frame in frames for variable in _state_of(frame)]

    def has_busy_threads(self) -> bool:
        """Whether a thread that is no daemon is at work."""
        joined = [each for each in threading.enumerate() if not each.daemon]
        return any(job.is_pending for job in self._threads(joined))

    def _note_sleeps(self) -> None:
        sleeps = self._sleeps

        def noted(wait: Callable[..., Any], position: int) -> Callable[..., Any]:
            @wraps(wait)
            def noted_wait(*arguments: Any, **keywords: Any) -> Any:
                seconds = arguments[position] if arguments[position:] else keywords.get("timeout")
                if not isinstance(seconds, int | float):
                    return wait(*arguments, **keywords)
                thread = threading.get_ident()
                sleeps[thread] = time.monotonic() + seconds
                try:
                    return wait(*arguments, **keywords)
                finally:
                    sleeps.pop(thread, None)

            return noted_wait

        # A partial, like the built-in function, does not become a method if a class holds it.
        time.sleep = wraps(time.sleep)(partial(noted(time.sleep, 0)))
        threading.Condition.wait = noted(threading.Condition.wait, 1)  # type: ignore[method-assign]

    def _threads(self, threads: Sequence[threading.Thread]) -> Iterator[_Job]:
        others = [each for each in threads if each is not threading.current_thread()]
        if not others:
            return
        # A thread that waits for the interpreter's lock looks asleep, so we let it run.
        before = _positions()
        running = {each for each in others if family.is_running(each.native_id or 0)}
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
        running |= {each for each in others if family.is_running(each.native_id or 0)}
        after, innermost = _positions(), sys._current_frames()
        dozed, self._dozing = self._dozing, {}
        for thread in others:
            name = f"the thread {thread.name}"
            ident = thread.ident or 0
            if thread in running or before.get(ident) != after.get(ident):
                # Among many periodic threads, one or another is always awake for a moment.
                yield _Job(name, thread not in dozed, dozed.get(thread))
            elif ident in innermost:
                for job in self._waiting_thread(name, thread, _stack(innermost[ident])):
                    if job.name == name and job.due:
                        self._dozing[thread] = job.due
                    yield job
        if after.keys() - before.keys():
            yield _Job("a thread that has just started", True)

    def _waiting_thread(
        self, name: str, thread: threading.Thread, frames: list[FrameType]
    ) -> Iterator[_Job]:
        due = self._sleeps.get(thread.ident or 0)
        is_in_python = all(is_standard(each.f_code.co_filename) for each in frames)
        if isinstance(thread, threading.Timer) and due and is_in_python:
            yield self._timer(thread.function, (thread.args, thread.kwargs), due)
            return
        for frame in frames:
            if frame.f_code.co_qualname == _RUNS_A_LOOP:
                if frames[0].f_code.co_name == "select":
                    yield from self._jobs_of(frame.f_locals["self"])
                    return
                frames = frames[: frames.index(frame)]
                break
            if frame.f_code.co_qualname in _RUNS_ONE_JOB:
                frames = frames[: frames.index(frame)]
                break
        if getattr(thread, "pending_work_items", None):
            yield _Job("a job in a pool of processes", True)
        yield self._judge(name, id(thread), frames, due)

    def _jobs_of(self, loop: Any) -> Iterator[_Job]:
        if loop._ready:
            yield _Job("a callback of an event loop", True)
        wakes: dict[int, float] = {}
        for handle in list(loop._scheduled):
            if handle.cancelled():
                continue
            due = handle.when()
            code = _code_of(handle._callback)
            if code and code.co_name == "_set_result_unless_cancelled":
                wakes[id(handle._args[0])] = due
            elif not code or not is_library(code.co_filename) or self._held(handle._args):
                yield self._timer(handle._callback, handle._args, due)
        for task in asyncio.all_tasks(loop):
            if frames := _awaiting(task):
                name = f"the task {task.get_name()} ({frames[-1].f_code.co_qualname})"
                waiter = getattr(task, "_fut_waiter", None)
                yield self._judge(name, id(task), frames, wakes.get(id(waiter)))

    def _timer(self, function: Any, arguments: object, due: float) -> _Job:
        name = f"a timer that calls {getattr(function, '__qualname__', type(function).__name__)}"
        if _sets_itself_again(function) and not self._held(arguments):
            return _Job(name, False, due)
        return _Job(name, True)

    def _judge(self, name: str, key: int, frames: list[FrameType], due: float | None) -> _Job:
        """`frames` start with the innermost."""
        theirs = [each for each in frames if not is_standard(each.f_code.co_filename)]
        around = (_nodes_around(each.f_code.co_filename, each.f_lineno) for each in theirs)
        loops = {type(nodes[-1]) for nodes in around if nodes and isinstance(nodes[-1], _LOOPS)}
        if any(each.f_code.co_qualname == "Queue.get" for each in frames):
            return _Job(name, False, due)  # Its variables still name its last job.
        if due and not loops:
            return _Job(name, True)
        awaits_reply = any(each.f_code.co_name in _AWAITS_REPLY for each in frames)
        if not due and not awaits_reply and (loops or _waits_for_a_signal(frames)):
            return _Job(name, False)
        held = self._held([_variables_of(each) for each in theirs])
        if not held or not due:
            return _Job(name, bool(held), due)
        if ast.For not in loops:  # It is no retry, nor a batch that is worked through.
            state = ([(each.f_code, each.f_lasti) for each in theirs], held)
            seen, first_due = self._seen.get(key, (None, 0.0))
            if seen != state:
                self._seen[key] = state, due
            elif first_due != due:
                return _Job(name, False, due)
        return _Job(name, True)

    def _held(self, value: object) -> set[str]:
        """Return the arguments of the adapter's calls that lie in or near this value."""
        if not (texts := set(_texts_in(value, _DEPTH))):
            return set()
        joined = "\0".join(texts)
        return {
            each
            for each in set(self._arguments)
            if each in texts or (len(each) >= _SHORTEST_PART and each in joined)
        }


def _positions() -> dict[int, tuple[CodeType, int]]:
    return {ident: (each.f_code, each.f_lasti) for ident, each in sys._current_frames().items()}


def _stack(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        if not is_ours(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _awaiting(task: asyncio.Task[Any]) -> list[FrameType]:
    """Return a task's frames, the innermost first."""
    frames = []
    step: Any = task.get_coro()
    while frame := getattr(step, "cr_frame", None) or getattr(step, "gi_frame", None):
        frames.append(frame)
        step = getattr(step, "cr_await", None) or getattr(step, "gi_yieldfrom", None)
    return frames[::-1]


def _waits_for_a_signal(frames: Sequence[FrameType]) -> bool:
    """Whether it waits on an event, a queue or a future. Whoever will wake it is judged instead."""
    return not frames or frames[0].f_code.co_name in ("wait", "get", "acquire", "_worker")


@cache
def _nodes_around(file: str, line: int) -> list[ast.AST]:
    """Return the functions and loops around a line, the innermost last."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, _LOOPS | _FUNCTIONS) and node.lineno <= line <= (node.end_lineno or 0)
    ]


def _state_of(frame: FrameType) -> Iterator[tuple[str, object]]:
    """Give the variables that a loop keeps from round to round. The others name its last job."""
    code = frame.f_code
    nodes = [] if is_library(code.co_filename) else _nodes_around(code.co_filename, frame.f_lineno)
    loops = list(takewhile(lambda node: isinstance(node, _LOOPS), reversed(nodes)))
    if not loops:
        return
    inside = list(ast.walk(loops[-1]))
    of_jobs = {e.id for e in inside if isinstance(e, ast.Name) and isinstance(e.ctx, ast.Store)}
    for node in inside:
        match node:
            case (
                ast.AugAssign(target=ast.Name(name))
                | ast.Assign(targets=[ast.Name(name)], value=ast.List(elts=[]) | ast.Dict(keys=[]))
            ):
                of_jobs.discard(name)
    for name, value in dict(frame.f_locals).items():
        if name not in of_jobs:
            yield f"{code.co_qualname}().{name}", value


def _code_of(function: Any) -> CodeType | None:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__code__", None)


def _sets_itself_again(function: Any) -> bool:
    """Whether a timer's function names itself, or calls one that does: it is a heartbeat."""
    while isinstance(function, partial):
        function = function.func
    if not (code := _code_of(function)):
        return False
    owner = type(getattr(function, "__self__", None))
    called = [getattr(owner, name, function.__globals__.get(name)) for name in code.co_names]
    codes = [code, *filter(None, map(_code_of, called))]
    return any(code.co_name in (*each.co_names, *each.co_freevars) for each in codes)


def _variables_of(frame: FrameType) -> list[object]:
    """Return its variables, but for `self`, which has all that the adapter keeps."""
    return [value for name, value in dict(frame.f_locals).items() if name not in ("self", "cls")]


def _texts_in(value: object, depth: int) -> Iterator[str]:
    kind = type(value)
    if issubclass(kind, str):
        yield str(value)
    elif isinstance(value, bytes):
        yield value.decode("latin-1")
    elif depth:
        with suppress(RuntimeError):  # Another thread has changed it.
            for each in list(islice(_parts_of(value), _WIDTH)):
                yield from _texts_in(each, depth - 1)


def _parts_of(value: Any) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if kind in (list, set, deque) or issubclass(kind, tuple):
        return list(islice(value, _WIDTH))
    if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "model_fields"):
        return list(getattr(value, "__dict__", {}).values())
    return ()
