"""The rule that a run is judged by, and what `adb check` decides."""

from datetime import date
from typing import Literal

from adb.common import defaults
from adb.schemas.base import Part, Versioned
from adb.schemas.findings import Covered, Gap, Place
from adb.schemas.history import Coverage, Failure
from adb.schemas.score import Identity

Status = Literal["failed", "inconclusive", "passed", "not measured"]
# A condition's verdict, the worst first. With `partial`, parts of a code are left. With `trace`,
# only the fingerprint test failed. `too few pairs` saw no leak, but can't bound the rate.
Kind = Literal["leaks", "partial", "trace", "loses", "inconclusive", "too few pairs", "clear"]


class Accept(Part, frozen=True):
    """An entry of `--accept`: faults or gaps that are known, and don't count until a date."""

    # Its file, and its number there.
    name: str
    # A layer, or for a gap whatever it leaves in doubt.
    layer: str
    # A shell pattern, for the whole of a place's name and in any letter case.
    place: str
    reason: str
    # The last day on which it holds, in UTC.
    expires: date
    # A kind of place, or a gap's code.
    kind: str = ""


class Rule(Versioned, frozen=True, tag="rule/1"):
    """What turns faults, gaps and coverage into a verdict. It is stored with a run."""

    # What the 95 % bound on the leak rate must be within.
    max_leak: float = defaults.MAX_LEAK
    accepts: tuple[Accept, ...] = ()
    # Scenarios, deletions and metrics that are not judged.
    skips: tuple[str, ...] = ()
    # If there are any, the only metrics that are judged.
    metrics: tuple[str, ...] = ()
    # Whether leaks pass, if their bound is within `max_leak`.
    tolerate: bool = False
    # Whether a server's own files, which no client can read, may go unsearched.
    client_only: bool = False


class Accepted(Part, frozen=True):
    """A place whose fault or gap an entry lets pass."""

    entry: Accept
    place: Place
    # The gap's code, or nothing for a fault.
    code: str = ""


class Finding(Part, frozen=True):
    """One condition on one metric. The metric `run` has the gaps that belong to no other."""

    condition: Identity
    metric: str
    parser: str | None
    status: Status
    reason: str
    # A few of the trials behind the reason, each with its place where it has one.
    evidence: tuple[str, ...] = ()
    # These three are of the whole condition. The notes say what was not seen, or was left out.
    verdict: Kind = "inconclusive"
    notes: tuple[str, ...] = ()
    started_at: str = ""
    # The pairs or histories that count, and the 95 % bound on their leak rate if one is stated.
    pairs: int | None = None
    upper_bound: float | None = None
    # The trials with a fault that `--accept` covers.
    accepted: int = 0
    # What this finding alone makes of the verdict.
    kind: Kind = "clear"


class Judgement(Part, frozen=True):
    """The exit status is 1 if a finding failed, else 3 if one is inconclusive, else 0."""

    exit_status: int
    max_leak: float
    findings: tuple[Finding, ...]
    # Each thing that was not run, as `NAME: why, and how to run it`.
    not_tested: tuple[str, ...] = ()
    # Those that count under the rule, none twice.
    gaps: tuple[Gap, ...] = ()
    failures: tuple[Failure, ...] = ()
    # For each metric, over all conditions.
    covered: tuple[Covered, ...] = ()
    # What each memory's histories tried, once for each shard.
    coverage: tuple[Coverage, ...] = ()
    accepted: tuple[Accepted, ...] = ()
    # Sentences on what passes only because the rule accepts, skips or tolerates it.
    exceptions: tuple[str, ...] = ()
    # Sentences on the entries of `--accept` that have expired, or that nothing needs.
    unused: tuple[str, ...] = ()
    # The longest that an erasure took to finish in the background, in seconds.
    delay: float = 0
    # The users that a run made, and could not remove.
    left_behind: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.exit_status == 0
