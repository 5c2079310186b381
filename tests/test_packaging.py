import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import adb
from adb.cli import COMMANDS
from support import ROOT, counts

UV = os.environ.get("UV") or shutil.which("uv")


def test_the_public_names():
    assert adb.__all__ == [
        "AdapterContext",
        "AdbError",
        "Comparison",
        "FindResult",
        "Finding",
        "InputError",
        "Judgement",
        "PairedDifference",
        "Score",
        "ServerError",
        "StoreError",
        "Variation",
        "assert_no_leak",
        "audit",
        "check",
        "compare",
        "estimate",
        "find",
        "paired_difference",
        "plot",
        "run",
        "scan",
        "score",
        "sql",
        "variation",
        "verify",
    ]
    assert all(callable(getattr(adb, name)) for name in adb.__all__)


def test_the_mcp_extra_refuses_a_release_that_the_adapter_cannot_use():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    [wanted] = map(Requirement, project["optional-dependencies"]["mcp"])
    assert "2.3" not in wanted.specifier


def test_importing_the_audit_package_does_not_hide_the_function():
    program = "import adb.engine.runner, adb; print(adb.audit.__module__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "adb.api\n"


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_imports_nothing_heavy(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "adb", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {
        "duckdb",
        "scipy",
        "numpy",
        "xllamacpp",
        "gguf",
        "huggingface_hub",
        "matplotlib",
    }


@pytest.mark.skipif(not UV, reason="uv is not installed")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_audits_from_another_folder(tgi, tmp_path, source):
    def call(*command, cwd=None):
        return subprocess.check_output(command, cwd=cwd, text=True)

    copy = tmp_path / "copy"
    for folder in ("adb", "analysis", "corpus", "server"):
        shutil.copytree(ROOT / folder, copy / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", ".gitattributes"):
        shutil.copy(ROOT / file, copy)
    if source == "wheel":
        call(UV, "build", "--python", sys.executable, cwd=copy)
        [requirement] = copy.glob("dist/*.whl")
    else:
        call("git", "init", "--quiet", cwd=copy)
        call("git", "add", ".", cwd=copy)
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        call("git", *author, "commit", "--quiet", "--no-gpg-sign", "-m", "Copy", cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    locked = call(UV, "export", "--frozen", "--no-emit-project", "--no-hashes", cwd=ROOT)
    Path("locked.txt").write_text(locked)
    call(UV, "venv", "--python", sys.executable, "env")
    call(UV, "pip", "install", "--python", "env", "--constraint", "locked.txt", requirement)
    shutil.rmtree(copy)

    found = call("env/bin/adb", "audit", "--server", tgi.url, "--pairs", "8", "--format", "json")
    assert counts(json.loads(found)[0]) == (6, 0, 8, 0)
    assert "iid: ok" in call("env/bin/afterdeletebench", "corpus", "verify")
    if source == "git":  # It was built into a wheel too, so the rest would be the same.
        return
    # This environment has no torch, and its policies and experiments come from the wheel.
    found = call("env/bin/adb", "paper", "main", "--server", tgi.url, "--pairs", "1")
    assert re.search(r"iid hierarchical ppo-a +official +1/1 .* 0\.735", found)
    refused = subprocess.run(["env/bin/adb", "train", "-o", "x"], capture_output=True, text=True)
    assert "needs the train extra" in refused.stderr
    refused = subprocess.run(
        ["env/bin/adb", "scan", "--memory=mem0"], capture_output=True, text=True
    )
    assert refused.returncode == 2
    assert 'pip install "afterdeletebench[mem0]"' in refused.stderr
    call("env/bin/adb", "init")
    assert "disk is measured" in call(
        "env/bin/adb", "doctor", "--memory=memory_adapter.py:MyMemory"
    )
    assert "Leaks" in call("env/bin/adb", "report", "-o", "-")
    refused = subprocess.run(["env/bin/adb", "serve", "?"], capture_output=True, text=True)
    assert "mistral, phi3, qwen" in refused.stderr
