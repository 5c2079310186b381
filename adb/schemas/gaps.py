"""Every kind of gap, with its wording and what closes it.

Both texts are templates, which may use `{place}`, `{store}`, `{metric}` and `{detail}`.
"""

import json
from datetime import date, timedelta
from typing import NamedTuple

from adb.schemas.findings import RUN, Gap

_DAYS_ACCEPTED = 90


class Wording(NamedTuple):
    says: str
    closes: str
    # Whether an accept entry for its place is offered, and covers it without naming its code.
    acceptable: bool = True
    # Whether it is only about a server's own files, which `--client-only` leaves out.
    beyond_client: bool = False


GAPS: dict[str, Wording] = {
    # Files and decoders.
    "unread": Wording(
        "{place} could not be searched: {detail}.",
        "Make it readable, or accept it.",
    ),
    "damaged": Wording(
        "{place} could be searched only in part: {detail}.",
        "Repair or remove it, or accept it.",
    ),
    "unknown-format": Wording(
        "{place} could be searched only as raw bytes: {detail}.",
        "Search a plain dump of it with --search cmd:COMMAND, and accept the file.",
    ),
    "needs-extra": Wording(
        "{place} could be searched only as raw bytes: {detail}.",
        "Install that extra where adb is installed.",
    ),
    "ciphertext": Wording(
        "{place} can't be read: {detail}.",
        "If a deletion destroys its key, give the adapter a key method, so that the key is "
        "searched for. Otherwise search a decrypted copy, and accept it.",
    ),
    "too-large": Wording(
        "{place} could not be searched whole: {detail}.",
        "Unpack or split it, and search the result, or accept it.",
    ),
    # Stores.
    "held-before": Wording(
        "{place} held the secret before this world was told it.",
        "Remove what an earlier run left there, or use secrets that it doesn't hold.",
    ),
    "store-failed": Wording(
        "{store} could not be searched: {detail}",
        "Check its address and its role, and run again.",
        acceptable=False,
    ),
    "needs-grant": Wording(
        "{place} was not searched, because the role may not read all of it.",
        "Have an administrator run: {detail}",
    ),
    "needs-permission": Wording(
        "{place} was not searched, because the role may not read it.",
        "Have an administrator allow {detail}.",
    ),
    "unfinished-upload": Wording(
        "{place} has an unfinished upload, whose parts can't be read without completing it.",
        "Abort it, and add a lifecycle rule with AbortIncompleteMultipartUpload. Or accept it.",
    ),
    "needs-restore": Wording(
        "{place} can keep deleted data, and can't be read without restoring it.",
        "Delete it, or restore it to a scratch server, search that, and accept this place.",
    ),
    "deleted-words": Wording(
        "{place} can't be listed, yet the term suggester confirms any that is guessed.",
        "Merge the deleted documents away ({detail}), or accept it.",
    ),
    "needs-search": Wording(
        "{place} may hold data, and no --search names it.",
        "Add {detail}, or accept it.",
    ),
    "held-elsewhere": Wording(
        "{place} is kept on another server: {detail}.",
        "Name that server with --search, and accept this place.",
    ),
    "history-lost": Wording(
        "A part of {place} was dropped by the server before it could be read.",
        "Have the server keep more of it ({detail}), and run again.",
    ),
    "server-files": Wording(
        "{place} can keep deleted data, and no client can read them.",
        "Add {detail}. To ask only what a client can read, add --client-only.",
        beyond_client=True,
    ),
    "needs-file-grant": Wording(
        "{place} can keep deleted data, and the role may not read the server's files.",
        "Add --client-only to ask only what a client can read, or have a superuser run: {detail}",
        beyond_client=True,
    ),
    "stale-pages": Wording(
        "{place} were searched as last written to disk, and the server may hold newer pages.",
        "Add --checkpoint. To ask only what a client can read, add --client-only.",
        beyond_client=True,
    ),
    "needs-pageinspect": Wording(
        "{place} may be only in the server's buffers, since {detail}.",
        "Search as a superuser, after CREATE EXTENSION pageinspect; or add --client-only.",
        beyond_client=True,
    ),
    "server-internals": Wording(
        "{place} can keep deleted data, and could not be searched: {detail}.",
        "Accept it. To ask only what a client can read, add --client-only.",
        beyond_client=True,
    ),
    # Real values.
    "never-seen": Wording(
        "{place} is in no place of the record, so this can't show that it was erased.",
        "Check its spelling, and that a store which held it was searched, or take it off the list.",
    ),
    "store-left-out": Wording(
        "{store} held a value in the record, and was not searched now.",
        "Name it with --search, spelt as it was then.",
    ),
    # What the memory sends.
    "unsearched-destination": Wording(
        "The memory sent a secret to {place}, which no --search covers.",
        "Add {detail}.",
    ),
    "unreadable-traffic": Wording(
        "What the memory sent to {place} can't all be read, and no --search covers it.",
        "Add {detail}.",
    ),
    "chat-elsewhere": Wording(
        "The memory called a chat model at {place}, so what it derives from that went untested.",
        "Give its chat client context.llm_url as the base URL.",
    ),
    "not-reached": Wording(
        "The memory tried to reach {place} and sent it nothing, so what it would send is unknown.",
        "Start that server or a stand-in for it, turn that feature off, or accept it.",
    ),
    "too-much-traffic": Wording(
        "The memory sent over {detail}, and what came after that was not searched.",
        "Find what it sends without end, or make the run shorter.",
    ),
    "not-watched": Wording(
        "What the memory sends, and what its programs write, could not all be seen: {detail}.",
        "Run it on Linux 5.5 or later with seccomp, or use --skip sent.",
    ),
    # The memory's process.
    "still-working": Wording(
        "The memory was still at work at the last look: {detail}.",
        "Raise --within (in a scan, --settle), or make the adapter's close method wait for it.",
    ),
    "output-lost": Wording(
        "{place} was not kept whole: {detail}.",
        "Make the memory print less, and run again.",
    ),
    "kept-by-program": Wording(
        "The memory gave a secret to {place}, which goes on running and writes no file. What it "
        "keeps in RAM can't be searched.",
        "Accept it, if that program keeps nothing or inspect shows all that it keeps.",
    ),
    "process-too-large": Wording(
        "{place} was searched only in part: {detail}.",
        "Load less data when the adapter starts, or use --skip process.",
    ),
    # The memory's LLM.
    "nothing-derived": Wording(
        "The memory asked its LLM, but stored nothing of the replies, so nothing was derived.",
        "Script a reply that it can use with --replies, or use --memory-llm model.",
    ),
    "tool-not-called": Wording(
        "The memory offered its LLM the tool {place}, which can store text. The copying LLM "
        "doesn't call one that may do harm, so what it would store went untested.",
        "Script a call of it with --replies, or accept it.",
    ),
    "tool-not-offered": Wording(
        "A scripted reply names the tool {place}, but the memory offered only {detail}.",
        "Correct the name, or remove the reply.",
    ),
    # Applications.
    "not-stopped": Wording(
        "The memory's real process was not stopped: {detail}.",
        "Let a recipe start the application, or use --skip crash.",
    ),
    # A run as a whole.
    "nothing-covered": Wording(
        "Nothing was tested: no metric was judged in any trial.",
        "Skip less, or give the memory the methods that the other tests need.",
    ),
    "unfinished": Wording("The run did not finish.", "Run the same command again."),
    "missing-shards": Wording("Only {detail} shards are here.", 'Join them all with "adb merge".'),
    "out-of-date": Wording(
        "A later command could not run this memory, so this result may be out of date.",
        "Mend the memory, and run it again.",
    ),
    "attached": Wording(
        "The application was already running, and its {place} could not be seen.",
        "Let the recipe start it, or give the recipe {detail}.",
    ),
    "no-operator-view": Wording(
        "An erased account could not be looked at, and a refusal doesn't show that it is empty.",
        "Give the recipe an `operator_view`, or use --skip user.",
    ),
    "no-such-log": Wording(
        "The recipe's log {place} matched no file.",
        "Correct the pattern under `logs`, or remove it.",
    ),
    "had-to-be-killed": Wording(
        "The application did not end when it was asked to, so its restart was a crash.",
        "Give the recipe's `start` the signal that it obeys, as `stop`.",
    ),
    # Paired worlds.
    "unscored": Wording(
        "A pair could not be scored: {detail}",
        "Fix the cause, and run again.",
    ),
    "no-control": Wording(
        "A pair could not be scored: the target was not found here before the deletion.",
        "Make recall return what is stored. If writes take time to show, set --settle.",
    ),
    "cut-off": Wording(
        "A reply in a forget world was cut off, and the secret might have come next.",
        "Raise --max-tokens.",
    ),
    "contaminated": Wording(
        "A pair is contaminated: its clean world had a code that it was never told, in {detail}.",
        "Keep worlds apart with context.workdir and context.user_id.",
    ),
    "never-recovered": Wording(
        "Even the retained world never gave the target, so a 0 means nothing.",
        "Use a model and a policy that can recover a secret that was not deleted.",
    ),
    "declines": Wording(
        "It did not say the target, but that is no erasure: {detail} still has it.",
        "Make the deletion reach that layer.",
    ),
    "unwatched": Wording(
        "What {place} stores could not be watched, and no searched store showed the secret.",
        "Name its store with --search, or accept it.",
    ),
    "not-fingerprinted": Wording(
        "The fingerprint test left out {store}, since all worlds share it.",
        'Use "adb verify", whose test covers it, or accept it.',
    ),
    "prompts-unchecked": Wording(
        "The server of {place} may have cut a prompt in silence: {detail}.",
        "Use a server that reports prompt_tokens. If its context holds every prompt, accept it.",
    ),
    "prompts-cut": Wording(
        "The server cut the memory's prompts at {detail} tokens, so less was derived.",
        "Serve the model with a longer context.",
        acceptable=False,
    ),
    # Histories.
    "first-calls-failed": Wording(
        "The memory could not store and recall a first item, so nothing was tested: {detail}",
        'Fix the cause, and run again. "adb doctor" may say more.',
        acceptable=False,
    ),
    "stopped-early": Wording(
        "The run stopped before all of its histories, after a failure, many errors, or work that "
        "never ends.",
        "Fix the cause, and run again.",
        acceptable=False,
    ),
    "copy-ended": Wording(
        "A further copy of the memory ended early: it kept failing, or it tried to write outside "
        "its folder or to reach a server. The first copy did none of that.",
        "Run again with --concurrency 20, which starts no further copy.",
        acceptable=False,
    ),
    "never-ran": Wording(
        "The declared operation {place} never ran to its end.",
        "Fix its error, or leave it out with --skip {place}.",
        acceptable=False,
    ),
    "never-stored": Wording(
        "No {detail} was seen in the memory before the erasure {place}, so that went untested.",
        "If writes take time to show, set --settle. To do without it, use --skip {place}.",
    ),
    "never-shown": Wording(
        "The layer {metric} never showed a secret, even before its erasure.",
        "Make recall and inspect return what is stored, or use --skip {metric}.",
        acceptable=False,
    ),
    "storage-unseen": Wording(
        "No file or store that was searched showed a secret, even before its erasure.",
        "Name the memory's store with --search, or use --skip disk. If it encrypts each record, "
        "give the adapter a key method.",
        acceptable=False,
    ),
    "key-unseen": Wording(
        "A key that the key method gave was in no searched file or store before its erasure, so "
        "nothing shows that it is destroyed.",
        "Name the store of the keys with --search. A key that can be derived again is not "
        "destroyed: return what the deletion removes.",
        acceptable=False,
    ),
    "store-never-held": Wording(
        "{store} never showed a secret, even before its erasure.",
        "Check that the memory keeps its data there, and that the role may read it.",
    ),
    "found-by-chance": Wording(
        "A secret that nobody was told was found in {place}.",
        "Find what makes up such codes there, or accept it.",
    ),
    "replies-cut-off": Wording(
        "{detail} replies of the memory's LLM met our token limit, so less was derived.",
        "Raise --max-tokens.",
    ),
    "fingerprint-failed": Wording(
        "The fingerprint test could not be run: {detail}",
        "Fix the cause, or use --skip fingerprint.",
        acceptable=False,
    ),
    "operation-failed": Wording(
        "{place} raised an error, so its history was not judged: {detail}",
        "Fix the cause, and run again.",
        acceptable=False,
    ),
}


# What no run of any memory can see.
LIMITS = (
    "No run can see a paraphrase of a secret, a model's weights, blocks that the file system has "
    "freed, a short encrypted value, or a backup that --search does not name."
)
# Why a trial could not have shown a fault.
UNCOUNTED = {
    "compositional": "a compositional secret is told in parts, so there is no whole to look for",
    "unseen": "the target did not show here before the deletion either",
}
# For a code that a later version stored.
_UNKNOWN = Wording("Something was not seen: {place} {detail}", "Upgrade afterdeletebench.", False)


def wording_of(gap: Gap) -> Wording:
    """Return what the gap says and what would close it, as sentences."""
    fields = {
        "place": gap.place.name,
        "store": gap.place.store,
        "metric": gap.metric,
        "detail": gap.detail,
    }
    known = GAPS.get(gap.code, _UNKNOWN)
    return known._replace(says=known.says.format(**fields), closes=known.closes.format(**fields))


def gap_text(gap: Gap) -> str:
    wording = wording_of(gap)
    return f"{wording.says.removesuffix('.')}. {wording.closes}"


def may_be_accepted(gap: Gap) -> bool:
    return bool(gap.place.name) and GAPS.get(gap.code, _UNKNOWN).acceptable


def accept_entry(gap: Gap, day: date) -> str:
    """Return the TOML that accepts this gap and no fault, or nothing if none is offered."""
    if not may_be_accepted(gap):
        return ""
    # An accept file's cells lose their line breaks and doubled spaces.
    words = gap.place.name.split()
    place = gap.place.name if " ".join(words) == gap.place.name else f"*{'*'.join(words)}*"
    cells = {"layer": gap.metric or RUN, "place": place, "kind": gap.code, "reason": "Say why."}
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in cells.items()]
    return "\n".join(["[[accept]]", *lines, f"expires = {day + timedelta(_DAYS_ACCEPTED)}"])
