"""One description of a run gives its flags, arguments, keys, labels and repeat command."""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import adb
from adb.cli import main
from support import ROOT, run


@pytest.mark.parametrize("name", ["audit", "scan"])
def test_the_arguments_are_the_flags_and_each_is_typed(name):
    flags = {each.name for each in main.get_command(None, name).params}
    arguments = inspect.signature(getattr(adb, name)).parameters
    assert flags - {"format", "dry_run", "show_secrets"} == arguments.keys() - {"progress"}
    assert all(each.annotation is not each.empty for each in arguments.values())
    with pytest.raises(TypeError, match="paris"):
        getattr(adb, name)(paris=2)


def test_a_new_option_is_one_field(tgi):
    shutil.copytree(ROOT / "adb", "adb")
    for folder in ("corpus", "analysis"):
        Path(folder).symlink_to(ROOT / folder)
    config = Path("adb/config.py")
    field = '    noise: int = option(0, "Some noise.", limits=(0, 9))\n    echo: bool'
    config.write_text(config.read_text().replace("    echo: bool", field))

    def call(*arguments):
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        return done.stdout + done.stderr

    assert "noise 3," in call("-m", "adb", "scan", "--pairs=1", "--noise=3")
    assert "--noise must be from 0 to 9" in call("-m", "adb", "scan", "--noise=10")
    assert "'noise': 4" in call("-c", "import adb; print(adb.scan(pairs=1, noise=4))")
    assert "against" in call("-m", "adb", "compare", "noise=4", "noise=3")
    assert "--noise 4</code>" in call("-m", "adb", "report", "-o", "-")
    Path("mine.toml").write_text("[[conditions]]\npairs = 1\nnoise = 5")
    assert "noise 5," in call("-m", "adb", "run", "mine.toml", "--server", tgi.url)


def test_help_groups_the_commands():
    engineers, rest = run("--help").stdout.partition("For engineers:")[2].split("For researchers:")
    researchers, maintenance = rest.split("Maintenance:")
    assert ("  scan " in engineers, "  paper " in researchers, "  merge " in maintenance) == (
        True,
    ) * 3
