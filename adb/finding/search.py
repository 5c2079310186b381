"""One pass over each store for all the values, and the verdict on what it saw."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from adb.analysis.rule import counts, rule_of
from adb.analysis.verdict import judge
from adb.common import defaults
from adb.common.options import listed
from adb.common.passwords import without_passwords
from adb.common.scratch import scratch_folder
from adb.errors import InputError, check_range
from adb.finding.record import compared, earlier_places, gaps_since, read_record, write_record
from adb.finding.values import Value, given_values, read_values
from adb.residue.finder import Finder, Manner, Searched
from adb.residue.sources import Source, SourceContext, SourceError, find_sources
from adb.schemas.base import digest
from adb.schemas.find import FindResult, StoreRead, ValuePlace, ValueResult
from adb.schemas.findings import Covered, Fault, Gap, Match, Outcome, Place
from adb.schemas.history import Coverage, Trial, identity_of
from adb.schemas.judgement import Rule
from adb.schemas.residue import Form
from adb.schemas.run import Store, TrialPlan

File = str | PathLike[str]
# Called with a store's name, and how much of it has been read so far, by unit.
Progress = Callable[[str, Mapping[str, int]], None]

NAME = "find"
# Data is read once. Rows move, so a place has no row's number, and can be compared with a record's.
# A real value shares short fragments with ordinary names, as customer@ does with `customers`.
_MANNER = Manner(
    remembers=False, most_in_a_group=0, fragment=10, most_bytes=100_000_000, names_keys=True
)
_LIVE = ("live row", "live key", "object", "output")
_DAY = 86_400


def find(
    values: File | Iterable[str],
    search: File | Sequence[File],
    *,
    before: File | None = None,
    record: File | None = None,
    client_only: bool = False,
    checkpoint: bool = False,
    accept: File | None = None,
    timeout: float = defaults.ADAPTER_TIMEOUT,
    show_values: bool = False,
    report: File | None = None,
    junit: File | None = None,
    db: File | None = None,
    progress: Progress | None = None,
) -> FindResult:
    """Look for values in stores, and return where each is. The arguments are `adb find`'s flags.

    `values` is a list of texts, or the path of a file with one a line. It raises nothing if a
    value is found or a store fails: read `passed`, `values` and `gaps`.
    """
    files = {
        "--before": before,
        "--accept": accept,
        "--record": record,
        "--report": report,
        "--junit": junit,
        "--db": db,
    }
    if isinstance(values, str | PathLike):
        files = {"--values": values} | files
    ours = _paths(files)
    for output in filter(None, (report, junit)):
        Path(output).unlink(missing_ok=True)  # A run that can't start must leave no earlier pass.
    if record and Path(record).exists():
        read_record(Path(record))  # Only a record may be replaced.
    check_range("timeout", timeout, 0.001, _DAY)
    wanted = _values(values)
    rule = rule_of(accept=accept, client_only=client_only)
    control = read_record(Path(before)) if before else None
    earlier = earlier_places(control, wanted) if control else {}
    finder = Finder(_MANNER)
    for value in wanted:
        finder.add(value.secret())
    context = SourceContext(timeout, checkpoint, ours, whole_history=True)
    sources = _sources(list(map(str, listed(search))), context, finder)

    matches, gaps = _search(finder, sources, progress)
    results = _results(wanted, matches, rule)
    if control:
        names, usual = {source.name for source in sources}, set(control.gaps)
        results = [compared(each, earlier[each.name], names, gaps, usual) for each in results]
        gaps += gaps_since(results, names)
    faults, covered = tuple(map(_fault, matches)), (Covered("disk", len(wanted)),)
    outcome = Outcome(identity_of(NAME, NAME), faults, tuple(gaps), covered)
    judgement = judge([outcome], rule)

    if record:
        write_record(Path(record), wanted, results, judgement.exceptions, gaps, control)
    if junit:
        from adb.report.junit import write_junit

        write_junit(judgement, Path(junit))
    if db or report:
        _store(db, report, _trial_of(outcome, results), rule, sources)
    if show_values:
        results = [
            replace(each, text=value.text) for each, value in zip(results, wanted, strict=True)
        ]
    read = (StoreRead(each.name, tuple(each.searched), dict(each.amount)) for each in sources)
    return FindResult(judgement.exit_status, tuple(results), tuple(read), judgement)


def _values(values: File | Iterable[str]) -> list[Value]:
    if not isinstance(values, str | PathLike):
        return given_values(values)
    if str(values) != "-" and not Path(values).exists():  # It may be a value, given by mistake.
        raise InputError(
            "--values names no file. Give a file with one value a line, - for standard input, or "
            "in Python a list."
        )
    return read_values(Path(values))


def _paths(files: Mapping[str, File | None]) -> list[Path]:
    """Return the run's own files, and refuse to write over one that it reads."""
    flags: dict[Path, str] = {}
    for flag, file in files.items():
        if file is None or str(file) == "-":
            continue
        if Path(file).is_dir():
            raise InputError(f"{flag} takes a file, not a folder.")
        other = flags.setdefault(Path(file).resolve(), flag)
        if other != flag and (other, flag) != ("--before", "--record"):
            raise InputError(f"{other} and {flag} name the same file.")
    return list(flags)


def _sources(addresses: Sequence[str], context: SourceContext, finder: Finder) -> list[Source]:
    if not addresses:
        raise InputError("Name a store with --search: a folder, a server's URL or cmd:COMMAND.")
    try:
        sources, _ = find_sources(addresses, context)
    except InputError as error:
        raise type(error)(finder.masked(str(error))) from None
    own = {path.resolve() for path in context.ours}
    for source in sources:
        if source.path and source.path.resolve() in own:
            raise InputError("--search names one of this run's own files, which are left out.")
        source.name = finder.masked(source.name)
    return sources


def _search(finder: Finder, sources: Sequence[Source], progress: Progress | None) -> Searched:
    matches: list[Match] = []
    gaps: list[Gap] = []
    opened = []
    # All are opened first, since one may cover what another can't read.
    for source in sources:
        try:
            source.open()
            opened.append(source)
        except SourceError as error:
            detail = finder.masked(without_passwords(str(error), source.passwords))
            gaps.append(Gap("store-failed", "disk", Place(store=source.name), detail))
    for source in opened:
        tell = partial(progress, source.name, source.amount) if progress else None
        found, unread = finder.search_store(source, everything=True, final=True, progress=tell)
        matches += found
        gaps += unread
    return matches, gaps


def _results(values: Sequence[Value], matches: Sequence[Match], rule: Rule) -> list[ValueResult]:
    forms: dict[str, dict[Place, list[Form]]] = defaultdict(lambda: defaultdict(list))
    for match in matches:
        forms[match.secret][match.place].append(match.form)
    results = []
    for value in values:
        places = tuple(
            ValuePlace(
                place,
                tuple(own),
                _is_live(place),
                accepted=not counts(Fault("disk", value.name, place=place), rule),
            )
            for place, own in forms[value.name].items()
        )
        results.append(ValueResult(value.name, "found" if places else "not found", places))
    return results


def _is_live(place: Place) -> bool:
    """A database's own file is not read as a file."""
    return place.kind in _LIVE or (place.kind in ("file", "member") and not place.engine)


def _fault(match: Match) -> Fault:
    return Fault("disk", match.secret, match.secret, match.place, match.form)


def _trial_of(outcome: Outcome, results: Sequence[ValueResult]) -> Trial:
    """Its controls are the places that held a value in the record of `--before`."""
    places = (each for value in results for each in value.places)
    held = (each.place for each in places if each.change not in ("found", "new"))
    controls = tuple(dict.fromkeys(replace(each, part="").folded().name for each in held))
    not_tested = []
    if unseen := sum(value.status in ("not found", "never seen") for value in results):
        not_tested.append(
            f"{unseen:,} of {len(results):,} values: no earlier search saw them, so they are not "
            "shown to be erased. Search before and after: --record, then --before."
        )
    coverage = Coverage(NAME, controls=controls)
    return Trial(NAME, (outcome,), coverage=coverage, not_tested=tuple(not_tested))


def _store(
    db: File | None, report: File | None, trial: Trial, rule: Rule, sources: Sequence[Source]
) -> None:
    """Store the run and write its report, which is made from a database."""
    from adb.report import document
    from adb.report.find import amount_text
    from adb.store.trials import open_run

    stores = []
    for each in sources:
        searched = (*each.searched, f"{amount_text(each.amount)} in all") if each.searched else ()
        stores.append(Store(each.name, each.version, searched, (), False))
    scope = digest(sorted(each.name for each in sources))[:12]
    plan = TrialPlan(NAME, {NAME: ""}, scope=scope)
    with scratch_folder() as folder:
        path = Path(db) if db else folder / "find.duckdb"
        with open_run(path, plan, rule, digest=scope, stores=stores) as run:
            run.add(trial)
            run.finish()
        if report:
            document.save_report(document.report(path, run=run.id), Path(report), private=False)
