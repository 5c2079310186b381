"""The ids that links lead to. They are the same in every report of a run, and hold no secret."""

from adb.analysis.metrics import Measure
from adb.analysis.summary import Summary
from adb.schemas.base import digest


def anchor(summary: Summary) -> str:
    run, planned = summary.result
    return digest([run.id, run.conditions.index(planned)])[:8]


def key(measure: Measure) -> str:
    """A plug-in's parser may have any name."""
    if not measure.parser:
        return measure.metric
    return f"{measure.metric}-{measure.parser if measure.parser.isalpha() else digest(measure)[:6]}"
