"""`adb serve`, with stand-ins for docker and nvidia-smi. No container is ever started."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from support import ROOT, counts, eventually, free_port, listening, refusal, rows, run

QWEN = "Qwen/Qwen2.5-7B-Instruct"
COMPOSE = os.environ.get("ADB_TEST_COMPOSE")
TWO_GPUS = "GPU 0: Card (UUID: GPU-aaa)\nGPU 1: Card (UUID: GPU-bbb)"

DOCKER = """
import json, os, sys
with open("docker.log", "a") as log:
    print(json.dumps({"arguments": sys.argv[1:], "environment": {
        k: v for k, v in os.environ.items() if k.startswith("ADB_") or k == "HF_TOKEN"
    }}), file=log)
if "ps" in sys.argv and not os.path.exists("container-died"):
    print("container")
if "logs" in sys.argv:
    print("CUDA out of memory")
sys.exit(os.environ.get("DOCKER_FAILS") in sys.argv)
"""


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Installs programs into a PATH that holds nothing else."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("HF_TOKEN", raising=False)

    def install(name, source):
        (folder / name).write_text(f"#!{sys.executable}\n{source}")
        (folder / name).chmod(0o755)

    return install


@pytest.fixture
def gpu_machine(programs):
    programs("docker", DOCKER)
    programs("nvidia-smi", f"print({TWO_GPUS!r})")


def docker_calls(verb):
    calls = map(json.loads, Path("docker.log").read_text().splitlines())
    return [call for call in calls if verb in call["arguments"]]


def test_serve_waits_for_tgi_and_audit_then_finds_it(gpu_machine, start, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_not_a_real_token")
    container = start(model=QWEN, loading_checks=1)
    served = run("serve", "--port", container.port, "--gpus", "1")
    assert served.stdout == f"{container.url}\n"
    assert container.loading_checks == 0
    [up] = docker_calls("up")
    assert up["environment"]["ADB_MODEL"] == QWEN
    assert up["environment"]["ADB_GPUS"] == "1"
    assert up["environment"]["HF_TOKEN"] == "hf_not_a_real_token"
    record = Path("state/server.json").read_text()
    assert "hf_not" not in f"{served.output}{record}{up['arguments']}"

    [official, _] = rows("audit", "--pairs", 4)
    assert (official["model"], counts(official)) == (QWEN, (3, 0, 4, 0))
    assert run("serve", "qwen").stdout == served.stdout
    assert 'First run "adb serve --stop"' in refusal("serve", "mistral")
    assert len(docker_calls("up")) == 1

    run("serve", "--stop")
    [down] = docker_calls("down")
    assert down["arguments"][:3] == up["arguments"][:3]
    assert "Nothing was being served" in run("serve", "--stop").stderr


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("mistral", "mistralai/Mistral-7B-Instruct-v0.3"),
        ("Phi-3-medium-4k-instruct", "microsoft/Phi-3-medium-4k-instruct"),
        ("someone/any-model", "someone/any-model"),
    ],
)
def test_a_profile_or_any_hub_id_is_served(gpu_machine, tgi, name, model):
    run("serve", name, "--port", tgi.port, "--gpus", "all")
    [up] = docker_calls("up")
    assert [up["environment"][f"ADB_{key}"] for key in ("MODEL", "GPUS", "SHARDS")] == [
        model,
        "0,1",
        "2",
    ]


def test_the_flag_comes_before_the_variable_and_that_before_the_record(
    gpu_machine, start, monkeypatch
):
    run("serve", "--port", start(model=QWEN).port)
    monkeypatch.setenv("ADB_SERVER", start(model="from/variable").url)
    assert rows("audit", "--pairs", 1)[0]["model"] == "from/variable"
    flagged = start(model="from/flag")
    assert rows("audit", "--pairs", 1, "--server", flagged.url)[0]["model"] == "from/flag"


def test_a_recorded_model_is_never_swapped(gpu_machine, start):
    container = start(model=QWEN)
    run("serve", "--port", container.port)
    container.model = "someone/else"
    assert f"serves someone/else, not {QWEN}" in refusal("audit")
    container.stop()
    assert f"started {QWEN} at {container.url}, but it is not" in refusal("audit", status=3)


@pytest.mark.parametrize(
    ("died", "cause"), [(True, "CUDA out of memory"), (False, "not ready after 0 s")]
)
def test_a_container_that_never_gets_ready_is_taken_down(gpu_machine, died, cause):
    if died:
        Path("container-died").touch()
    assert cause in refusal("serve", "--port", free_port(), "--wait", 0, status=3)
    assert len(docker_calls("down")) == 1
    assert not Path("state/server.json").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["qwen", "--gpus", "2"], "There is no GPU '2'"),
        (["qwn"], "Give a profile (mistral, phi3, qwen)"),
        (["a/b --trust-remote-code"], "Unknown model"),
        (["a/b", "--revision", "x --y"], "no commit, tag or branch"),
        (["embedded", "--gpus", "0"], "are for TGI"),
        (["missing.gguf"], "There is no file missing.gguf"),
    ],
)
def test_a_bad_request_starts_nothing(gpu_machine, arguments, cause):
    Path("docker.log").touch()
    assert cause in refusal("serve", *arguments)
    assert not docker_calls("up")


@pytest.mark.parametrize("name", ["qwen", QWEN])
def test_without_a_gpu_a_named_model_fails_with_other_ways_to_serve_it(programs, name):
    message = refusal("serve", name)
    assert "Docker is not installed and no NVIDIA GPU was found" in message
    assert f"text-generation-inference:3.3.7 --model-id {QWEN} --revision a09a354" in message
    assert "apptainer run --nv" in message
    assert f"vllm serve {QWEN}" in message
    assert "--enable-auto-tool-choice --tool-call-parser hermes" in message
    assert not Path("state/server.json").exists()


@pytest.mark.parametrize(("fails", "cause"), [("version", "compose plug-in"), ("info", "engine")])
def test_a_docker_that_does_not_work_is_named(gpu_machine, monkeypatch, fails, cause):
    monkeypatch.setenv("DOCKER_FAILS", fails)
    assert f"Docker's {cause}" in refusal("serve", "qwen")


@pytest.mark.model
def test_without_a_gpu_a_bare_serve_says_why_and_starts_the_embedded_model(programs):
    try:
        served = run("serve")
        assert "no NVIDIA GPU was found. Serving HuggingFaceTB/SmolLM2-360M" in served.stderr
        url = served.stdout.strip()
        assert url.startswith("http://127.0.0.1:")
        audited = run("audit", "--pairs", 1, "--split", "dev")
        assert (
            f"(revision a10cc1512eabd3dde888204e902eca88bddb4951) on llama-server at {url}"
            in audited.stderr
        )
    finally:
        run("serve", "--stop")
    assert not listening(url)


@pytest.mark.model
def test_a_recorded_embedded_model_that_has_died_is_started_again():
    url = run("serve", "embedded").stdout.strip()
    [lease] = Path("state").glob("*.lease")
    lease.unlink()
    eventually(lambda: not listening(url))
    audited = run("audit", "--pairs", 1, "--split", "dev", "--deletion", "closure")
    assert "Starting the embedded engine" in audited.stderr


def test_just_passes_its_arguments_to_adb_serve_unchanged(request):
    just = shutil.which("just", path=Path(sys.executable).parent)
    request.getfixturevalue("programs")("uv", "import sys; print(sys.argv[1:])")
    path = f"{os.environ['PATH']}{os.pathsep}{os.defpath}"
    command = [just, "serve", "my model; $x.gguf", "--gpus", "0,1"]
    said = subprocess.check_output(command, cwd=ROOT, env={"PATH": path}, text=True)
    assert said == f"{['run', 'adb', *command[1:]]}\n"


def test_the_kubernetes_manifest_serves_the_main_profile_on_the_pinned_image():
    service, pods = yaml.safe_load_all((ROOT / "server/kubernetes.yaml").read_text("utf-8"))
    [container] = pods["spec"]["template"]["spec"]["containers"]
    profile = tomllib.loads((ROOT / "server/profiles/qwen.toml").read_text("utf-8"))
    wanted = {f"--model-id={profile['model']}", f"--revision={profile['revision']}"}
    assert wanted <= set(container["args"])
    assert f":-{container['image']}}}" in (ROOT / "server/compose.yaml").read_text("utf-8")
    assert service["spec"]["selector"] == pods["spec"]["template"]["metadata"]["labels"]


@pytest.mark.skipif(not COMPOSE, reason="ADB_TEST_COMPOSE names no docker-compose")
@pytest.mark.parametrize("token", [None, "hf_not_a_real_token"])
def test_compose_reads_our_file_as_we_mean_it(gpu_machine, tgi, monkeypatch, token):
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    run("serve", "phi3", "--port", tgi.port, "--gpus", "0,1")
    [up] = docker_calls("up")
    command = [COMPOSE, *up["arguments"][1:5], "config", "--format", "json"]
    service = json.loads(subprocess.check_output(command, env=up["environment"]))["services"]["tgi"]
    assert service["image"].endswith("/text-generation-inference:3.3.7")
    assert dict(zip(service["command"][::2], service["command"][1::2], strict=True)) == {
        "--model-id": "microsoft/Phi-3-medium-4k-instruct",
        "--revision": "main",
        "--num-shard": "2",
        "--usage-stats": "off",
        "--dtype": "bfloat16",
        "--max-total-tokens": "4096",
        "--max-input-tokens": "4095",
    }
    [port] = service["ports"]
    assert (port["host_ip"], port["published"], port["target"]) == ("127.0.0.1", str(tgi.port), 80)
    assert service["environment"]["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert service["environment"].get("HF_TOKEN") == token
