"""Any record comes back the same from its JSON, and from the journal and the database."""

import json
import tempfile
from datetime import UTC
from pathlib import Path

import jsonschema
import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import inspect

from adb.schemas.base import decode
from adb.schemas.chat import Call
from adb.schemas.export import RECORDS, json_schemas
from adb.schemas.transcript import Transcript
from adb.store.reader import open_reader
from adb.store.writer import open_writer

AWKWARD = st.sampled_from(["\x00", "\n", '"\\', "\u2028", "null", "{}", "🙂"])
SCHEMAS = json_schemas()


def values(kind):
    match kind:
        case inspect.StructType(cls=cls, fields=fields) | inspect.TypedDictType(cls, fields):
            needed = {each.name: values(each.type) for each in fields if each.required}
            optional = {each.name: values(each.type) for each in fields if not each.required}
            return st.fixed_dictionaries(needed, optional=optional).map(lambda given: cls(**given))
        case inspect.UnionType(types=types):
            return st.one_of(map(values, types))
        case inspect.VarTupleType(item_type=item):
            return st.lists(values(item), max_size=2).map(tuple)
        case inspect.TupleType(item_types=items):
            return st.tuples(*map(values, items))
        case inspect.DictType(key_type=key, value_type=value):
            return st.dictionaries(values(key), values(value), max_size=2)
        case inspect.LiteralType(values=options):
            return st.sampled_from(options)
        case inspect.StrType(min_length=least):
            return st.text(min_size=least or 0, max_size=5) | AWKWARD
    return {
        inspect.IntType: st.integers(0, 2**31 - 1),
        inspect.FloatType: st.floats(allow_nan=False, allow_infinity=False),
        inspect.BoolType: st.booleans(),
        inspect.NoneType: st.none(),
        inspect.BytesType: st.binary(max_size=5),
        inspect.AnyType: st.none() | st.booleans() | AWKWARD,
        inspect.DateType: st.dates(),
        inspect.DateTimeType: st.datetimes(timezones=st.just(UTC)),
    }[type(kind)]


def records(kind):
    return values(inspect.type_info(kind))


@pytest.mark.parametrize("kind", RECORDS, ids=lambda kind: kind.__name__)
@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
@given(st.data())
def test_through_json_which_fits_the_published_schema(kind, data):
    record = data.draw(records(kind))
    encoded = msgspec.json.encode(record)
    assert decode(encoded, kind) == record
    schema = json.loads(SCHEMAS[f"{kind.__struct_config__.tag.replace('/', '.v')}.json"])
    assert jsonschema.Draft202012Validator(schema).is_valid(json.loads(encoded))


@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(st.lists(records(Call) | records(Transcript), min_size=5, max_size=8))
def test_through_the_store_where_the_last_of_a_key_stands(written):
    with tempfile.TemporaryDirectory() as folder, open_writer(Path(folder, "db")) as store:
        for record in written:
            store.journal.append(record)
        store.journal.fold_all()
        with open_reader(store.path) as reader:
            calls = reader.select(Call, "SELECT to_json(t) FROM _calls t")
            read = [
                msgspec.structs.replace(c, asked_at=c.asked_at.replace(tzinfo=UTC)) for c in calls
            ]
            read += reader.select(Transcript, "SELECT to_json(t) FROM _transcripts t")
    latest = {
        each.id if isinstance(each, Call) else msgspec.structs.astuple(each)[:4]: each
        for each in written
    }
    assert sorted(map(msgspec.json.encode, read)) == sorted(
        map(msgspec.json.encode, latest.values())
    )
