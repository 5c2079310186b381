"""Decide what to serve, start it, and record it."""

import logging
import time
import uuid

from adb.common.folders import state_dir
from adb.errors import InputError
from adb.inference.embedded.process import start_detached
from adb.inference.embedded.weights import DEFAULT_MODEL, find_weights, names_embedded
from adb.inference.serving import tgi
from adb.inference.serving.profiles import DEFAULT_PROFILE, Profile, find_profile
from adb.inference.serving.record import Serving, read_record, record_path, write_record

log = logging.getLogger(__name__)


def serve(
    model: str | None, *, revision: str | None, gpus: str | None, port: int | None, wait: float
) -> Serving:
    """Return once the server is ready. A model that is asked for by name is never swapped."""
    state_dir().mkdir(parents=True, exist_ok=True)
    if model and names_embedded(model):
        if gpus or revision:
            raise InputError("--gpus and --revision are for TGI, not for the embedded engine.")
        return _serve_embedded(model, port)
    profile = find_profile(model or DEFAULT_PROFILE, revision)
    obstacle = tgi.obstacle()
    if obstacle is None:
        return _serve_tgi(profile, tgi.choose_gpus(gpus), port, wait)
    if model not in (None, DEFAULT_MODEL) or gpus or revision:
        raise InputError(
            f"Can't serve {profile.model} with TGI: {obstacle}.\n"
            + tgi.alternatives(profile, port or tgi.DEFAULT_PORT)
        )
    log.warning("TGI can't run here: %s. Serving %s on the CPU instead.", obstacle, DEFAULT_MODEL)
    return _serve_embedded(None, port)


def stop() -> Serving | None:
    """Stop the recorded server, and say which it was."""
    serving = read_record()
    if serving is None:
        return None
    if serving.engine == "tgi":
        tgi.stop(serving)
    else:
        (state_dir() / serving.handle).unlink(missing_ok=True)
        deadline = time.monotonic() + 5
        while serving.is_ready() and time.monotonic() < deadline:
            time.sleep(0.1)
    record_path().unlink()
    return serving


def _serve_embedded(model: str | None, port: int | None) -> Serving:
    weights = find_weights(model)
    if running := _already_serving(weights.model, weights.revision, port):
        return running
    lease = state_dir() / f"{_new_handle()}.lease"
    url = start_detached(weights, port or 0, lease, state_dir() / "engine.log")
    serving = Serving("embedded", url, weights.model, weights.revision, lease.name)
    write_record(serving)
    return serving


def _serve_tgi(profile: Profile, gpus: list[str], port: int | None, wait: float) -> Serving:
    if running := _already_serving(profile.model, profile.revision, port):
        return running
    port = port or tgi.DEFAULT_PORT
    url = f"http://127.0.0.1:{port}"
    serving = Serving("tgi", url, profile.model, profile.revision, _new_handle())
    write_record(serving)  # First, so that --stop finds the container even if we are killed.
    try:
        tgi.start(serving, profile, gpus, port, wait)
    except BaseException:
        stop()
        raise
    return serving


def _already_serving(model: str, revision: str | None, port: int | None) -> Serving | None:
    running = read_record()
    if running is None or not running.is_ready():
        stop()
        return None
    elsewhere = port is not None and not running.url.endswith(f":{port}")
    if (running.model, running.revision) != (model, revision) or elsewhere:
        raise InputError(
            f'{running.model} is being served at {running.url}. First run "adb serve --stop".'
        )
    return running


def _new_handle() -> str:
    """Random, so that two users of one Docker engine never share a project."""
    return f"adb-{uuid.uuid4().hex[:8]}"
