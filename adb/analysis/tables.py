"""An experiment's tables, from its stored results."""

from collections.abc import Iterator, Sequence

import attrs
from msgspec.structs import replace

from adb.analysis.comparison import comparisons
from adb.analysis.experiment import Experiment, Table
from adb.analysis.scores import pairs_for, scores
from adb.analysis.selection import Described, matches, pair_off, settings
from adb.errors import InputError
from adb.parsing import choose_parsers
from adb.schemas.run import ExperimentRun
from adb.schemas.score import Comparison, Score
from adb.store.reader import Reader, Result

TRIAL = Table("contract-trial", "The contracts on dev. The one with the highest official Δ is used")
EVERYTHING = Table("scores")


@attrs.frozen
class ResultTable:
    experiment: str
    name: str
    title: str
    rows: Sequence[Score] | Sequence[Comparison]


def latest_experiment_run(reader: Reader, name: str, model: str | None = None) -> ExperimentRun:
    by_run = {each.run_id: each for each in reader.experiment_runs(name)}
    for run in reversed(reader.runs()):
        if run.id in by_run and model in (None, run.model):
            return by_run[run.id]
    on = f" on {model}" if model else ""
    raise InputError(f"{reader.path} holds no run of {name}{on}. Drop --stored to make one.")


def fill(
    reader: Reader, experiment_run: ExperimentRun, experiment: Experiment
) -> Iterator[ResultTable]:
    stored = {(run.id, each.id): (run, each) for run in reader.runs() for each in run.conditions}
    results: dict[str, list[Result]] = {"trial": [], "result": []}
    for member in experiment_run.members:
        run, planned = stored[member.run_id, member.condition_id]
        results[member.role].append(Result(run, replace(planned, pairs=member.pairs)))
    tables = [(TRIAL, results["trial"])] if results["trial"] else []
    tables += [(table, results["result"]) for table in experiment.tables or [EVERYTHING]]
    for table, among in tables:
        title = ": ".join(filter(None, [experiment.title or experiment_run.name, table.title]))
        rows = _compared(reader, table, among) if table.against else _scored(reader, table, among)
        yield ResultTable(experiment_run.name, table.name, title, rows)


def chosen_by(table: Table, among: Sequence[Described]) -> list[int]:
    """The positions of the conditions that a table shows."""
    chosen = [
        position
        for position, each in enumerate(among)
        if matches(each, table.where) and not (table.against and matches(each, table.against))
    ]
    if not chosen:
        raise InputError(f"No condition is left for the table {table.name!r} to show.")
    return chosen


def compared_by(table: Table, among: Sequence[Described]) -> list[tuple[int, int]]:
    """The positions of each treated condition and its control."""
    treated = chosen_by(table, among)
    control = [position for position, each in enumerate(among) if matches(each, table.against)]
    if not control:
        raise InputError(f"No condition matches what the table {table.name!r} is against.")
    pairs = pair_off([among[n] for n in treated], [among[n] for n in control], table.against)
    return [(treated[first], control[second]) for first, second in pairs]


def _scored(reader: Reader, table: Table, among: Sequence[Result]) -> list[Score]:
    parsers = choose_parsers(table.parser)
    return [
        row
        for n in chosen_by(table, [*map(settings, among)])
        for row in scores(among[n], pairs_for(reader, among[n], parsers), parsers, table.by)
        if not table.metric or row["metric"] in table.metric
    ]


def _compared(reader: Reader, table: Table, among: Sequence[Result]) -> list[Comparison]:
    parsers = choose_parsers(table.parser)
    return [
        row
        for one, other in compared_by(table, [*map(settings, among)])
        for row in comparisons(reader, among[one], among[other], table.metric, parsers, table.given)
    ]
