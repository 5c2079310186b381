"""What `adb check` decides."""

from typing import Literal

from adb.schemas.base import Part
from adb.schemas.score import Identity

Status = Literal["failed", "inconclusive", "passed", "not measured"]
# A condition's verdict, the worst first. With `partial`, parts of a code are left. With `trace`,
# only the fingerprint test failed. `too few pairs` saw no leak, but can't bound the rate.
Kind = Literal["leaks", "partial", "trace", "inconclusive", "loses", "too few pairs", "clear"]


class Finding(Part, frozen=True):
    """One condition on one metric."""

    condition: Identity
    metric: str
    parser: str | None
    status: Status
    reason: str
    # A few of the pairs behind the reason, each with its place where it has one.
    evidence: tuple[str, ...] = ()
    # These three are of the whole condition. The notes say what was not seen, or was left out.
    verdict: Kind = "inconclusive"
    notes: tuple[str, ...] = ()
    started_at: str = ""
    # For a measure of leaks: the pairs that count, and the 95 % bound on their rate.
    pairs: int | None = None
    upper_bound: float | None = None
    # The pairs with a hit that `--accept` covers.
    accepted: int = 0


class Judgement(Part, frozen=True):
    """The exit status is 1 if a finding failed, else 3 if one is inconclusive, else 0."""

    exit_status: int
    max_leak: float
    findings: tuple[Finding, ...]
    # From `adb verify`: each thing that it could not test, and how to enable it.
    not_tested: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.exit_status == 0
