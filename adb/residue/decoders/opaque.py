"""Data that may hold a secret, and that we can't read."""

import re

from adb.residue.decoders.blobs import Unread, holds


def _format(what: str) -> Unread:
    return Unread("", f"it is {what}", code="unknown-format")


def ciphertext(why: str) -> Unread:
    return Unread("", why, code="ciphertext")


_AT_THE_START = {
    b"7z\xbc\xaf\x27\x1c": _format("a 7z archive"),
    b"Rar!\x1a\x07": _format("a rar archive"),
    b"PGDMP": _format("a PostgreSQL dump"),
    b"ORC\n": _format("an ORC file"),
    b"Obj\x01": _format("an Avro file"),
    b"\x82SNAPPY\0": _format("in Java's snappy format"),
    b"\x89LZO\0": _format("lzop data"),
    b"LZIP\x01": _format("lzip data"),
    b"\x1f\x9d\x90": _format("Unix compress data"),
    b"\x02\x21\x4c\x18": _format("in lz4's legacy format"),
    b"PARE\x15": ciphertext("it is an encrypted Parquet file"),
    b"Salted__": ciphertext("it is OpenSSL ciphertext"),
    b"age-encryption.org/v1\n": ciphertext("it is age ciphertext"),
    b"$ANSIBLE_VAULT;": ciphertext("it is Ansible Vault ciphertext"),
    b"\0GITCRYPT\0": ciphertext("it is git-crypt ciphertext"),
    b"\x8c\x0d\x04": ciphertext("it is PGP ciphertext"),
}
_AT_THE_END = {
    bytes.fromhex("57fb808b247547db"): _format("a LevelDB table"),
    bytes.fromhex("f7cff485b741e288"): _format("a RocksDB table"),
    b"\0\0PARE": ciphertext("it is an encrypted Parquet file"),
}
# Ciphertext as text, which may stand in any field.
_ANYWHERE = {
    b"gAAAAA": (rb"[B-D][\w-]{90}", "it holds Fernet ciphertext"),
    b"U2FsdGVkX1": (rb"[\w+/]{30}", "it holds OpenSSL ciphertext"),
    b"-----BEGIN PGP MESSAGE-----": (b"", "it holds PGP ciphertext"),
    b"-----BEGIN AGE ENCRYPTED FILE-----": (b"", "it holds age ciphertext"),
}
_STARTS, _ENDS = tuple(_AT_THE_START), tuple(_AT_THE_END)
# Lists of object ids: the index, and a pack's index, reverse index, bitmap and the like.
_GIT = (b"DIRC", b"\xfftOc", b"RIDX", b"MIDX", b"BITM", b"CGPH", b"MTME", b"PACK\0")
_SHORTEST, _SAMPLE = 128, 4096
_BIT = bytes(byte & 0x40 for byte in range(256))
_TOP_BITS = {n: bytes(byte * n >> 8 for byte in range(256)) for n in (2, 16)}


def recognised(data: bytes, whole: bool) -> Unread | None:
    """Why this can't be read, if its format is one that we know."""
    if whole and data.startswith(_STARTS):
        return next(why for magic, why in _AT_THE_START.items() if data.startswith(magic))
    if whole and data.endswith(_ENDS):
        return next(why for magic, why in _AT_THE_END.items() if data.endswith(magic))
    if whole and data[8:12] == b"DUCK" and data[16:20] == bytes(4):
        return _format("a DuckDB file")
    for start, (rest, why) in _ANYWHERE.items():
        if holds(data, start) and re.search(rb"(?<![A-Za-z0-9+/])" + start + rest, data):
            return ciphertext(why)
    return None


def looks_encrypted(data: bytes) -> bool:
    """Whether its bytes are as even as random ones. Those fail this under once in 1,000."""
    if len(data) < _SHORTEST or data.startswith(_GIT):
        return False
    if data.isascii() or all(0x80 <= variant < 0xC0 for variant in data[8::16]):  # Raw UUIDs.
        return False
    # The step is odd, so as to meet every byte of a number.
    sample = data[:: len(data) // _SAMPLE | 1]
    # The first test is quick, and what fails it would fail the second.
    if any(_chi_squared(sample.translate(top), n) > 50 for n, top in _TOP_BITS.items()):
        return False
    # Few floats look even, but one bit of their exponents is the same in all.
    if any(len(set(sample[lane::8].translate(_BIT))) == 1 for lane in range(8)):
        return False
    return _chi_squared(sample, 256) < 380


def _chi_squared(sample: bytes, values: int) -> float:
    return values * sum(sample.count(n) ** 2 for n in range(values)) / len(sample) - len(sample)
