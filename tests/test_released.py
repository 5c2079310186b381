"""A program that was written against a release keeps working. Later versions may only add."""

import json
import subprocess
import sys

import pytest

import released

RELEASED = json.loads(released.FILE.read_text())


@pytest.mark.parametrize("part", ["flags", "arguments"])
def test_every_name_is_kept(part):
    assert set(RELEASED[part]) - set(getattr(released, part)()) == set()


def test_every_json_key_and_column_is_kept(tgi):
    assert set(RELEASED["outputs"]) - set(released.outputs(tgi)) == set()


def test_condition_ids_options_and_cache_keys_are_the_same(tgi):
    assert set(released.identities(tgi)) == set(RELEASED["identities"])


def test_parts_can_be_registered_at_the_import_paths_of_the_manual(tgi):
    program = """
import sys
import adb
from adb.adapters.sources import FRAMEWORKS
from adb.policies import POLICIES
from adb.policies.base import Ask, Commit, Policy
from adb.inference.dialects import DIALECTS
from adb.memory import MEMORIES
from adb.memory.deletions import DELETIONS, source
from adb.memory.hierarchical import HierarchicalMemory
from adb.parsing import PARSERS, MentionParser, Parser, ValueParser
from adb.report.plots.charts import CHARTS

class Shouting(HierarchicalMemory):
    async def transform(self, sources):
        return (await super().transform(sources)).upper()

async def once(view, tools):
    return Commit(1) if view.exchanges else Ask("recall")

MEMORIES["shouting"], DELETIONS["mine"] = Shouting, source
POLICIES["once"], PARSERS["lower"] = Policy(once), MentionParser(str.lower)
[row] = adb.audit(
    server=sys.argv[1], pairs=4, memory="shouting", deletion="mine", policy="once", parser="lower"
)
print(row["condition_id"], row["parser"], row["forget"], row["pairs"])
"""
    said = subprocess.check_output([sys.executable, "-c", program, tgi.url], text=True)
    assert said == "4e5118e62c7e lower 3 4\n"
