"""Whole applications, each described by one YAML file."""

from pathlib import Path

from adb.recipes.application import Application, open_recipe
from adb.recipes.recipe import Recipe

__all__ = ["BUNDLED", "Application", "Recipe", "is_recipe", "load_recipe", "open_recipe"]

BUNDLED = {path.stem: path for path in sorted(Path(__file__).with_name("bundled").glob("*.yaml"))}


def is_recipe(name: str) -> bool:
    return name in BUNDLED or ("://" not in name and name.lower().endswith((".yaml", ".yml")))


def load_recipe(name: str) -> Recipe:
    """Read and check a bundled recipe or a file. Nothing is started."""
    return Recipe(BUNDLED.get(name) or Path(name).expanduser(), name)
