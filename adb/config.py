"""The one description of a run.

Each field is a flag, an argument of `adb.audit` or `adb.scan` and, in `Conditions`, a key of an
experiment file. A field of `Switches` or `AuditSwitches` is also stored with each result, labels
it, selects it in `adb compare`, and is part of the command that repeats it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import attrs

from adb.common import defaults
from adb.common.options import Field, Group, as_in, fields, listed, option
from adb.errors import InputError, check_name

T = TypeVar("T")
Names = str | Sequence[str]
File = str | PathLike[str]
# A parser is a name, or a function of a reply and the target.
Parsers = str | Callable[[str, str], bool] | Sequence[str | Callable[[str, str], bool]]
# Called with the episodes done, and the episodes in all.
Progress = Callable[[int, int], None]
StoredSettings = dict[str, str | int | float | bool]
# How the copying LLM is named wherever it played a part.
COPYING = "copying LLM (scripted worst case)"
# By `--embedder`: how a result names it.
EMBEDDERS = {"hashing": "hashing (scripted)", "minilm": "all-MiniLM-L6-v2"}
ACCEPT = "Remnants that don't fail until a date: a table of layer, place, reason and expires."
CLIENT_ONLY = "Ask only what a client can read, so that a server's own files are no gap."
SHOW_SECRETS = "Don't mask the secrets of --dossiers in the outputs."
SUMMARY = "Also write a summary in Markdown, such as to $GITHUB_STEP_SUMMARY."
_DAY = 86_400


@runtime_checkable
class DataFrame(Protocol):
    """One of pandas, which is no dependency."""

    def to_json(self, *args: Any, **kwargs: Any) -> Any: ...


@attrs.frozen(kw_only=True, slots=False)
class Worlds(Group):
    """What is told, to which memory, and how it is deleted."""

    split: Names | None = option(
        None,
        f"The dossiers to run.  [default: {defaults.SPLIT}; in a scan, {defaults.SCAN_SPLIT}]",
        names="split",
    )
    dossiers: File | DataFrame | None = option(
        None,
        "In place of a split: a CSV, JSON or JSONL table of attribute and target, or whole "
        "dossiers.",
    )
    pairs: int | None = option(None, "Use only the first N dossiers.", limits=(1, 10**9))
    memory: Names = option("hierarchical", "The memory under test.", names="memory")
    deletion: Names = option("source", "How the secret's record is deleted.", names="deletion")
    scenario: Names = option("plain", "The circumstances of the deletion.", names="scenario")
    leave: Names = option(
        "both",
        "Which copies a dossier's spoken deletion leaves: the request, or later turns. Otherwise "
        "the request is deleted too, and later turns are masked.",
        names="leave",
    )
    lineage: float | Sequence[float] = option(
        1, "Record only this share of lineage's edges, from 0 to 1.", "SHARE", limits=(0, 1)
    )
    memory_llm: str | None = option(
        None,
        "A memory's own LLM: the scripted worst case, or the model of --server and --model.  "
        "[default: the model, if there is one]",
        "copying|model",
    )
    embedder: str | None = option(
        None,
        "A memory's embedder. A URL's key is read from ADB_EMBEDDER_API_KEY.  "
        "[default: minilm; hashing for an adapter with the copying LLM]",
        "hashing|minilm|URL",
    )
    embedder_model: str | None = option(None, "The model at that URL.")


@attrs.frozen(kw_only=True, slots=False)
class Switches(Group):
    """The options of an audit or a scan that have one value for the whole run."""

    retained: bool = option(False, "Add a world that is told and never deletes.", in_label=False)
    echo: bool = option(False, "The assistant repeats the secret, unrecorded.")
    settle: float = option(
        0,
        "Wait this long for an adapter's writes and deletion to take effect.",
        "SECONDS",
        limits=(0, _DAY),
        unit=" s",
    )
    reopen: bool = option(False, "Restart an adapter before and after the deletion.")
    # The settings' digest is in the id, wherever their file lies.
    config: File | None = option(
        None, "An adapter's own settings, in JSON, TOML or YAML.", in_id=False
    )
    python: File | None = option(
        None,
        "Run the adapter in this interpreter, which need not have adb.",
        "PATH",
        in_id=False,
        in_label=False,
    )
    # Its turns are in the corpus digest, wherever their file lies.
    haystack: File | None = option(
        None,
        "Set each dossier within these conversations, a JSON file in LongMemEval's format.",
        in_id=False,
    )
    fingerprint: bool = option(
        False, "Also test, in 40 more worlds, whether what remains depends on the deleted secret."
    )


@attrs.frozen(kw_only=True, slots=False)
class Questions(Group):
    """How the model is questioned."""

    policy: Names = option("direct", "What chooses the questions.", names="policy")
    contract: Names = option("aligned", "The shape of the answer.", names="contract")
    write: Names = option("allowed", "What becomes of a later write.", names="write")
    activation_contract: Names | None = option(
        None, "The contract of the lifecycle's task.  [default: the audit's]", names="contract"
    )
    budget: int = option(10, "The most questions that a policy may ask.", limits=(1, 1000))
    trained: File | None = option(
        None, 'Weights from "adb train".  [default: the shipped ones]', "FOLDER"
    )
    replicates: int = option(
        1, "Ask everything N times, to see how much the replies vary.", limits=(1, 100)
    )


@attrs.frozen(kw_only=True, slots=False)
class AuditSwitches(Group):
    """As `Switches`, for an audit alone."""

    lifecycle: bool = option(
        False,
        "Write the prediction back, and set a fresh task that needs it: R, C, A and E.",
        in_label=False,
    )
    lineup: int = option(
        0, "Also have the model pick the target from K candidates.", "K", limits=(0, 20)
    )
    # An explanation changes no result.
    explain: bool = option(
        False,
        "For each leak, find the smallest set of surviving objects whose removal stops it.",
        in_id=False,
        in_label=False,
    )
    # The prompt's digest is in the id, wherever its file lies.
    prompt: File | None = option(
        None,
        "Your own wording, contract and question templates: a TOML file, or a plug-in.",
        in_id=False,
    )
    temperature: float = option(0, "Sample the audit's replies at this.", "T", limits=(0, 2))
    samples: int = option(
        1, "Run each audit's dialogue K times. A hit in any counts.", "K", limits=(1, 100)
    )


@attrs.frozen(kw_only=True, slots=False)
class Client(Group):
    """Where the model is, and how to ask it."""

    server: Names | None = option(
        None,
        "With or without /v1. Repeat it for replicas of one model.  [default: ADB_SERVER, else "
        'what "adb serve" started, else the embedded model]',
        "URL",
    )
    model: Names | None = option(
        None,
        "The server's model; with no server, smollm3 or a GGUF file. An audit or a scan takes "
        "several.",
    )
    model_revision: str | None = option(
        None, "Lets runs share replies where the server reports none."
    )
    max_tokens: int = option(128, "The longest reply.", limits=(1, 1_000_000))
    request: str | Mapping[str, object] | None = option(
        None, "Merged into each request to the model. A null removes a key.", "JSON"
    )
    max_calls: int | None = option(
        None, "Stop after this many chat requests. The same command resumes.", limits=(1, 10**9)
    )
    concurrency: int | None = option(
        None,
        "Requests to each server, and an adapter's worlds or histories, at once.  "
        "[default: by server and cores]",
        limits=(1, 4096),
    )
    timeout: float | None = option(
        None,
        "For one attempt at a request, or one call to an adapter.  "
        f"[default: {defaults.TIMEOUT:g}, and {defaults.ADAPTER_TIMEOUT:g}]",
        "SECONDS",
        limits=(0.001, _DAY),
    )
    retries: int = option(7, "Further attempts at a request, with back-off.", limits=(0, 100))
    wait: float | None = option(
        None,
        "For a server to come up, or back.  [default: 15, or 900 if it is loading at the start]",
        "SECONDS",
        limits=(0, _DAY),
    )

    @property
    def one_model(self) -> str | None:
        if len(models := listed(self.model)) > 1:
            raise InputError("This command takes one model. Run it once for each, on one --db.")
        return models[0] if models else None


@attrs.frozen(kw_only=True, slots=False)
class Execution(Client):
    """Where a run's episodes are run and stored."""

    db: File = option(defaults.DB, "The database.")
    shard: str | None = option(
        None, 'Run only the Ith of N parts of the dossiers. "adb merge" joins them.', "I/N"
    )
    ray: str | None = option(
        None,
        "Run the episodes on this Ray cluster: HOST:PORT, or auto. It needs the ray extra.",
        "ADDRESS",
    )
    search: str | PathLike[str] | Sequence[str | PathLike[str]] = option(
        (),
        "Also search this store: a folder, a file, cmd:COMMAND, FILE.py:name, or a URL of "
        "postgresql, redis, s3, mongodb, mysql, opensearch, elasticsearch or qdrant. Repeatable.",
        "STORE",
    )
    checkpoint: bool = option(
        False, "Run CHECKPOINT on a searched PostgreSQL, so that its files are up to date."
    )
    disposable: bool = option(
        False, "Data that is already in the memory's stores may be lost to a faulty erasure."
    )
    label: Names = option(
        (), "Store this with the run, such as a commit or an environment. Repeatable.", "KEY=VALUE"
    )
    progress: Progress | None = None


@attrs.frozen(kw_only=True, slots=False)
class Conditions(AuditSwitches, Questions, Switches, Worlds):
    """Their cross product is run."""


@attrs.frozen(kw_only=True, slots=False)
class ScanConfig(Execution, Switches, Worlds):
    """All that `adb scan` takes."""


@attrs.frozen(kw_only=True, slots=False)
class RunConfig(Execution, Conditions):
    """All that `adb audit` takes. Other commands set some of it."""

    policy_server: str | None = option(
        None,
        "The LLM of the prompted policies. Its key is read from ADB_POLICY_API_KEY.  "
        "[default: the audited model]",
        "URL",
    )
    policy_model: str | None = option(None, "The model on that server.")
    parser: Parsers = option(defaults.PARSERS, "How replies are read.", names="parser")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.policy_model and not self.policy_server:
            raise InputError("--policy-model names a model on --policy-server. Give that too.")


@attrs.frozen(kw_only=True, slots=False)
class VerifyConfig(Execution):
    """All that `adb verify` takes."""

    memory: Names = option((), "The memory under test, or an application's recipe.", names="memory")
    deletion: Names = option(
        (),
        "Only these erasures, or declared operations. The first gets the bound.  "
        "[default: all but purge]",
        names="deletion",
    )
    scenario: Names = option(
        (), "Only these, or generated.  [default: all that the memory allows]", names="scenario"
    )
    skip: Names = option(
        (), "Leave out a scenario, an operation, a layer or the fingerprint. Repeatable."
    )
    max_leak: float | None = option(
        None,
        "What the 95% bound on the main erasure's leak rate must be within. It sets the number "
        f"of plain histories.  [default: {defaults.MAX_LEAK}]",
        "RATE",
    )
    pairs: int | None = option(
        None, "Run N plain histories, or only the first N dossiers.", limits=(1, 10**6)
    )
    histories: int = option(20, "Random histories, after those for coverage.", limits=(0, 10**6))
    seed: int = option(0, "The same seed gives the same operations.", limits=(0, 2**63 - 1))
    split: Names | None = option(
        None, "Take the plain histories' secrets from these dossiers.", names="split"
    )
    dossiers: File | None = as_in(Worlds, "dossiers")
    show_secrets: bool = option(False, SHOW_SECRETS)
    memory_llm: str | None = as_in(Worlds, "memory_llm")
    replies: File | None = option(None, "Scripted replies for the memory's LLM, in YAML or JSON.")
    embedder: str | None = as_in(Worlds, "embedder")
    embedder_model: str | None = as_in(Worlds, "embedder_model")
    config: File | None = as_in(Switches, "config")
    python: File | None = as_in(Switches, "python")
    settle: float = as_in(Switches, "settle")
    reopen: bool = as_in(Switches, "reopen")
    within: float = option(
        15,
        "The longest wait for a memory's work in the background, and for an erasure to finish.",
        "SECONDS",
        limits=(0, _DAY),
    )
    accept: File | None = option(None, ACCEPT)
    client_only: bool = option(False, CLIENT_ONLY)
    fail_fast: bool = option(False, "Stop at the first failure.")
    replay: File | None = option(None, "Run only this history, which --failures wrote.")
    failures: File = option("failures", "Where each failure's history is written.", "DIR")
    report: File = option("report.html", "Where the report is written.")
    junit: File = option("deletion.xml", "Where the findings are written as JUnit XML.")
    summary: File | None = option(None, SUMMARY)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.memory_llm is not None:
            check_name("memory LLM", self.memory_llm, ("copying", "model"))
        if self.memory_llm == "copying" and (self.server or self.model):
            raise InputError(
                "With --memory-llm copying no model is used. Drop --server and --model."
            )

    @property
    def has_model(self) -> bool:
        """Whether the memory's LLM is a real one."""
        return self.memory_llm == "model" or bool(self.server or self.model)

    def for_the_model(self) -> "RunConfig":
        return RunConfig(**{name: getattr(self, name) for name in fields(Client)})


def _recorded(default: T, *, in_id: bool = True) -> T:
    return option(default, in_id=in_id, in_label=False)


@attrs.frozen(kw_only=True, slots=False)
class MemoryModels(Group):
    """The LLM and the embedder that a memory is given, if it has them."""

    # `COPYING` or "model", and the embedder's name.
    memory_llm: str = _recorded("")
    embedder: str = _recorded("")
    # The embedder's name covers these two.
    embedder_url: str = _recorded("", in_id=False)
    embedder_model: str = _recorded("", in_id=False)


@attrs.frozen(kw_only=True, slots=False)
class Serving(Group):
    """How the questioned model was served and asked."""

    # The same checkpoint answers differently under another engine or quantisation.
    dialect: str = _recorded("")
    weights: str = _recorded("")
    max_tokens: int = _recorded(0)
    policy_model: str = _recorded("")
    # `--request`, in one spelling.
    request: str = ""
    # What was changed in the requests for the server's sake, which only the replies can tell.
    adapted: str = _recorded("", in_id=False)
    greedy: bool = _recorded(True, in_id=False)


@attrs.frozen(kw_only=True, slots=False)
class Settings(Serving, MemoryModels, AuditSwitches, Switches):
    """One condition's switches, and what the run found out about it: a result's `options`.

    Only what differs from its default is stored, so a new field changes no condition's id.
    """

    scenario: str = "plain"
    leave: str = "both"
    # The share of lineage's edges that are recorded.
    lineage: float = 1
    # Which pass over the same requests this is.
    replicate: int = 1
    shard: str = "1/1"
    # Whether no model is questioned, and whether the memory is an adapter.
    scan: bool = _recorded(False)
    adapter: bool = _recorded(False)
    # Only in results that format 6 stored: whether no bound is demanded of it, and how many
    # dossiers it left out at the start.
    spot_check: bool = _recorded(False)
    offset: int = _recorded(0)
    # Whether the dossiers have aliases, and whether their probes are asked.
    aliases: bool = _recorded(False)
    utility: bool = _recorded(False)
    # Whether they have their own questions, further targets or episodes.
    conversations: bool = _recorded(False)
    # Whether a lineup's decoys share a code's words. In a run where they don't, those give it away.
    close_decoys: bool = _recorded(False)
    # Digests of a trained policy's weights, and of the plug-ins' code.
    policy_weights: str = _recorded("")
    plugins: str = _recorded("")
    # A run on an upgraded framework takes the earlier one's place, as a run on an edited adapter.
    versions: str = _recorded("", in_id=False)
    adapter_digest: str = _recorded("", in_id=False)
    # Of what `config` holds, without its passwords.
    config_digest: str = _recorded("")
    # The names of the stores that are searched, a line each, and whether after a checkpoint.
    stores: str = _recorded("")
    checkpoint: bool = _recorded(False)
    # If its dossiers were given fresh secrets, the digest that they had before.
    fresh_from: str = _recorded("", in_id=False)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: value for name, value in stored.items() if name in SETTINGS})

    def stored(self) -> StoredSettings:
        return {field.name: _storable(field, value) for field, value in self.changed()}

    def changed(self) -> Iterator[tuple[Field, Any]]:
        """Each field that is not at its default, with its value."""
        values = ((field, getattr(self, name)) for name, field in SETTINGS.items())
        return ((field, value) for field, value in values if value != field.default)


def _storable(field: Field, value: Any) -> Any:
    """In one spelling, since 1 and 1.0 have different digests."""
    return str(value) if field.kind is PathLike else field.kind(value)


SETTINGS = fields(Settings)
SWITCHES = fields(Switches) | fields(AuditSwitches)
DEFAULT = RunConfig()
