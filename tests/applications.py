"""Recipes for tests: a small application of our own, and the bundled ones kept to loopback."""

import shutil
import sys
from pathlib import Path

import yaml

from adb.recipes import BUNDLED

FOLDER = Path(__file__).with_name("application")


def notes_recipe(folder, fault="", change=lambda recipe: None):
    """Return the path of the small application's recipe, after `change` has edited it."""
    recipe = yaml.safe_load((FOLDER / "notes.yaml").read_text())
    recipe["start"]["command"][:1] = [sys.executable, "-S"]
    recipe["start"]["env"]["FAULT"] = fault
    change(recipe)
    for name in ("notes.py", "hooks.py"):
        shutil.copy(FOLDER / name, folder)
    return save(recipe, Path(folder, "notes.yaml"))


def confined(name, folder, llm_port):
    """Return a copy of a bundled recipe, whose program notes each HOST:PORT in folder/reached."""
    recipe = yaml.safe_load(BUNDLED[name].read_text())
    hook = (FOLDER / "sitecustomize.py").read_text()
    recipe["start"].setdefault("files", {})["hook/sitecustomize.py"] = hook
    recipe["start"]["env"] |= {"PYTHONPATH": "$folder/hook", "REACHED": f"{folder}/reached"}
    recipe["llm_port"] = llm_port
    return save(recipe, Path(folder, f"{name}.yaml"))


def save(recipe, path):
    path.write_text(yaml.safe_dump(recipe, sort_keys=False))
    return str(path)
