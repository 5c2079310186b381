"""Run TGI with Docker Compose, or say how else to serve the model."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from adb.common.folders import published
from adb.errors import InputError, ServerError
from adb.inference.serving.profiles import Profile
from adb.inference.serving.record import Serving

log = logging.getLogger(__name__)

DEFAULT_PORT = 8080


def obstacle() -> str | None:
    """Why TGI can't run on this machine, if it can't."""
    missing = [] if shutil.which("docker") else ["Docker is not installed"]
    if not _gpus():
        missing.append("no NVIDIA GPU was found")
    if missing:
        return " and ".join(missing)
    if _run("docker", "compose", "version").returncode:
        return "Docker's compose plug-in is not installed"
    if _run("docker", "info").returncode:
        return "Docker's engine is not running, or this user may not use it"
    return None


def choose_gpus(asked: str | None) -> list[str]:
    """The GPUs asked for, else those in CUDA_VISIBLE_DEVICES, else the first."""
    present = _gpus()
    asked = asked or os.environ.get("CUDA_VISIBLE_DEVICES") or "0"
    chosen = list(present) if asked == "all" else asked.replace(",", " ").split()
    if not chosen or set(chosen) - {*present, *present.values()}:
        raise InputError(
            f"There is no GPU {asked!r}. Give --gpus all, or some of {','.join(present)}."
        )
    return list(dict.fromkeys(chosen))


def start(serving: Serving, profile: Profile, gpus: list[str], port: int, wait: float) -> None:
    """Start the container, and return once the model has loaded."""
    environment = os.environ | {
        "ADB_MODEL": profile.model,
        "ADB_REVISION": profile.revision or "main",
        "ADB_GPUS": ",".join(gpus),
        "ADB_SHARDS": str(len(gpus)),
        "ADB_PORT": str(port),
        "ADB_TGI_FLAGS": " ".join([*_tgi_flags(profile), os.environ.get("ADB_TGI_FLAGS", "")]),
    }
    compose = _compose(serving)
    # Docker's own progress and errors go to standard error.
    up = [*compose, "--file", str(_compose_file()), "up", "--detach"]
    if subprocess.run(up, env=environment, stdout=2, check=False).returncode:
        raise ServerError("Docker could not start TGI. Its own message is above.")
    log.info("Loading %s. Follow it with: %s logs --follow", profile.model, shlex.join(compose))
    deadline = time.monotonic() + wait
    while not serving.is_ready():
        if not _run(*compose, "ps", "--quiet", "--status", "running").stdout.strip():
            raise ServerError(
                f"TGI stopped while loading {profile.model}. A gated model needs HF_TOKEN, and a "
                "large one more --gpus. Its log ends:\n"
                + _run(*compose, "logs", "--no-color", "--tail", "15").stdout
            )
        if time.monotonic() > deadline:
            raise ServerError(f"TGI was not ready after {wait:g} s. Raise --wait.")
        time.sleep(1)


def stop(serving: Serving) -> None:
    """The weights stay, in their volume."""
    down = _run(*_compose(serving), "down")
    if down.returncode:
        log.warning("Docker could not stop the project %s: %s", serving.handle, down.stderr.strip())


def alternatives(profile: Profile, port: int) -> str:
    """Commands that serve the same model without Docker."""
    [default_image] = re.findall(r"ADB_TGI_IMAGE:-(.+)}", _compose_file().read_text("utf-8"))
    image = os.environ.get("ADB_TGI_IMAGE") or default_image
    revision = ["--revision", profile.revision] if profile.revision else []
    apptainer = [
        *(f"docker://{image}", "--model-id", profile.model, *revision, *_tgi_flags(profile)),
        *("--hostname", "127.0.0.1", "--port", str(port), "--usage-stats", "off"),
    ]
    vllm = [profile.model, *revision, "--host", "127.0.0.1", "--port", str(port)]
    if profile.context_tokens:
        vllm += ["--max-model-len", str(profile.context_tokens)]
    if profile.tool_call_parser:
        vllm += ["--enable-auto-tool-choice", "--tool-call-parser", profile.tool_call_parser]
    tools = "For a memory that calls tools, vLLM also needs --enable-auto-tool-choice and the "
    tools = "" if profile.tool_call_parser else f"{tools}model's --tool-call-parser.\n"
    return (
        "On a machine with a GPU, either of these serves it:\n"
        f"  mkdir -p weights && apptainer run --nv --bind weights:/data {shlex.join(apptainer)}\n"
        f"  vllm serve {shlex.join(vllm)} --generation-config vllm\n"
        f"{tools}Then run: adb audit --server http://127.0.0.1:{port}"
    )


def _tgi_flags(profile: Profile) -> list[str]:
    flags = ["--dtype", profile.dtype] if profile.dtype else []
    if profile.context_tokens:
        flags += ["--max-total-tokens", str(profile.context_tokens)]
        flags += ["--max-input-tokens", str(profile.context_tokens - 1)]
    return flags


def _gpus() -> dict[str, str]:
    """Each GPU's UUID, by its number."""
    listing = _run("nvidia-smi", "--list-gpus").stdout
    return dict(re.findall(r"^GPU (\d+):.*\(UUID: (\S+)\)", listing, re.MULTILINE))


def _compose(serving: Serving) -> list[str]:
    return ["docker", "compose", "--project-name", serving.handle]


def _compose_file() -> Path:
    return published("server") / "compose.yaml"


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
