"""`adb init` and `adb doctor`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import own, refusal, run


def workflow_step(name, flags=""):
    workflow = yaml.safe_load(Path(".github/workflows/deletion.yml").read_text())
    [script] = (
        step["run"] for step in workflow["jobs"]["scan"]["steps"] if step.get("name") == name
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary.md"}
    return subprocess.run(["bash", "-ec", f"{script.strip()} {flags}"], env=env).returncode


def test_the_starter_passes_its_own_workflow_and_fails_it_once_it_leaks():
    run("init")
    assert "wrong" not in run("doctor", "--memory=memory_adapter.py:MyMemory", "--reopen").stdout
    assert workflow_step("Verify") == 0
    assert 'failures="0"' in Path("deletion.xml").read_text()
    assert "Passed" in Path("summary.md").read_text()
    assert "duckdb" not in Path(".github/workflows/deletion.yml").read_text()
    adapter = Path("memory_adapter.py")
    adapter.write_text(adapter.read_text().replace("secure_delete = ON", "secure_delete = OFF"))
    assert workflow_step("Verify", "--fail-fast --scenario=plain") == 1


def test_init_overwrites_nothing():
    run("init", "new")
    Path("new/memory_adapter.py").unlink()
    assert "deletion.yml already exists" in refusal("init", "new")
    assert not Path("new/memory_adapter.py").exists()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Unbuildable", "Unbuildable.__init__ raised ConnectionError: no database"),
        ("RecallsText", "RecallsText.recall must return a list of str, not str"),
        ("RecallsRows", "one item is of type dict"),
        ("InspectsList", "inspect must return a dict"),
        ("Amnesiac", "The memory never stored the target"),
        ("Mute", "recall did not give a secret back"),
        ("Global", "A world that was never told a secret has it"),
    ],
)
def test_the_doctor_explains_what_is_wrong(shared, name, words):
    lines = run("doctor", "--memory", own(name), status=2).stdout.splitlines()
    assert any(line.startswith("wrong") and words in line for line in lines)


def test_the_doctor_tells_a_leak_and_a_gap_from_a_fault_and_stores_nothing():
    said = run("doctor", "--memory", own("Summary")).stdout
    assert "leak    After delete, context still holds the secret" in said
    assert "After purge" not in said
    assert "note    disk will not be measured" in said
    assert "also loses other facts" in run("doctor", "--memory", own("Wiping")).stdout
    assert list(Path().iterdir()) == []
    assert "reference memory" in refusal("doctor", "--memory=flat")
