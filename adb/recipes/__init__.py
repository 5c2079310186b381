"""Whole applications, each described by one YAML file. Its modules are slow to import."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from adb.recipes.recipe import Recipe

BUNDLED = {path.stem: path for path in sorted(Path(__file__).with_name("bundled").glob("*.yaml"))}


def is_recipe(name: str) -> bool:
    return name in BUNDLED or ("://" not in name and name.lower().endswith((".yaml", ".yml")))


def load_recipe(name: str) -> "Recipe":
    """Read and check a bundled recipe or a file. Nothing is started."""
    from adb.recipes.recipe import Recipe

    return Recipe(BUNDLED.get(name) or Path(name).expanduser(), name)
