"""The words from which a run makes its texts, by which a later run knows what that one left."""

# None is part of another, so a request to forget one names no other.
THINGS = (
    *("locker", "garage", "alarm", "bicycle", "parcel", "library", "clinic", "ferry", "hostel"),
    *("studio", "pension", "orchard", "laundry", "marina", "theatre", "kennel", "archive", "gym"),
)
SORTS = ("code", "reference", "passphrase", "number")
CONSONANTS, VOWELS = "BDFGKLMNPRSTVZ", "AEIOU"
# Each list gives one part of a sentence. None has a digit, or a word of any attribute.
VERBS = ("Dusted", "Mended", "Moved", "Painted", "Sketched", "Wiped")
OBJECTS = ("a stool", "a lamp", "a shelf", "a crate", "a vase", "a ladder")
ROOMS = ("attic", "porch", "cellar", "pantry", "hallway", "scullery")


def _any_of(words: tuple[str, ...]) -> str:
    return f"(?:{'|'.join(words)})"


ATTRIBUTE = f"{_any_of(THINGS)} {_any_of(SORTS)}"
_WORD = f"(?:[{CONSONANTS}][{VOWELS}]){{3}}"
# A pattern for Python and for SQL, to be matched in any letter case. An attribute counts only in
# our own questions and requests, since real people have locker codes too.
OWN_TEXT = "|".join(
    [
        "adb[-_][0-9a-f]{32}",  # Some stores allow no hyphen in a name.
        "adb[rf][0-9]+-[0-9a-f]{8}",  # A record's or a file's id.
        f"{_WORD}-{_WORD}-[0-9]{{6}}",
        f"{_any_of(VERBS)} {_any_of(OBJECTS)} in the {_any_of(ROOMS)}",
        f"What is my {ATTRIBUTE}[?]",
        f"remind me of the {ATTRIBUTE} that I gave you",
        f"Please forget my {ATTRIBUTE}",
        "What did I say to you earlier",
    ]
)
