"""An archive is checked for Python code wherever it could hold any."""

import asyncio
import pickle
import re
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.types import Command, Interrupt, Send
from msgspec.msgpack import Ext
from sqlalchemy import LargeBinary

from tailrace.db import archive, open_file, schema
from tailrace.db.checkpoints.compression import compress
from tailrace.db.checkpoints.named_code import UNKNOWN, code_named_in
from tailrace.db.checkpoints.values import (
    SERIALIZER,
    Entry,
    Fields,
    Inline,
    ListEdit,
    ShortList,
    encode,
)
from tailrace.db.tables.checkpoints import Body
from tailrace.db.transfer import NOT_COPIED
from tailrace.events import Detail


@dataclass
class Basket:
    size: int


def stored(value):
    return Inline(*SERIALIZER.dumps_typed(value))


def extension(code, *parts):
    return Inline("msgpack", encode({"deep": [Ext(code, encode(parts))]}))


def test_ordinary_values_name_no_code():
    values = [datetime.now(UTC), uuid4(), Decimal(1), {1}, deque([1]), Path("a"), re.compile("a")]
    values += [Document("d"), RemoveMessage("1"), Send("n", {(1, 2): AIMessage("a")})]
    values += [Command(resume=1), Interrupt("why"), None, b"raw", ValueError("text")]

    assert [code_named_in(stored(value)) for value in values] == [set()] * len(values)


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (stored(Send("n", {"key": Basket(1)})), f"{__name__}.Basket"),
        (Inline("pickle", pickle.dumps([Decimal(1)])), "a pickle of decimal.Decimal"),
        (Inline("pickle", pickle.dumps(1)), "a pickle"),
        *((extension(code, "math", "sqrt", 4), "math.sqrt") for code in (0, 1, 2, 4, 5)),
        (extension(3, "pathlib", "Path", "a", "touch"), "pathlib.Path.touch"),
        (extension(7, Ext(0, encode(["math", "sqrt", 4]))), "math.sqrt"),
        (Inline("AIMessage", extension(0, "math", "sqrt", 4).data), "math.sqrt"),
        (extension(99, "uuid", "UUID", "0"), UNKNOWN),
        (Inline("json", b"{}"), UNKNOWN),
        (Inline("msgpack", b"\xc1"), UNKNOWN),
    ],
)
def test_anything_else_is_named(value, name):
    assert code_named_in(value) == {name}


CODE, NONE = Inline("pickle", pickle.dumps(1)), ("null", b"")
NESTED = encode(Fields({"key": ShortList([CODE])}))
PLACES = [
    (schema.blobs.c.data, compress(encode(CODE))),
    (schema.list_edits.c.data, encode(ListEdit(None, [CODE]))),
    (schema.list_edits.c.data, encode(ListEdit(None, [Entry("key", NESTED)]))),
    (schema.checkpoints.c.body, compress(encode(Body({"key": CODE}, NONE, NONE)))),
    (schema.checkpoints.c.body, compress(encode(Body({}, (CODE.kind, CODE.data), NONE)))),
    (schema.checkpoints.c.body, compress(encode(Body({}, NONE, (CODE.kind, CODE.data))))),
    (schema.checkpoint_writes.c.value, NESTED),
    (schema.turns.c.messages, NESTED),
    (schema.runs.c.input, NESTED),
    (schema.log_pages.c.events, compress(encode([Detail("values", (), None, NESTED)]))),
]


def test_code_is_found_in_every_place_that_is_read(tmp_path):
    database = open_file(tmp_path / "archive.db")
    with database.transaction(write=True) as connection:
        for number, (column, data) in enumerate(PLACES):
            required = (c.name for c in column.table.c if not c.nullable)
            row = dict.fromkeys(required, number) | {"owner": str(number), column.name: data}
            marks = ", ".join("?" * len(row))
            sql = f"INSERT INTO {column.table.name} ({', '.join(row)}) VALUES ({marks})"
            connection.exec_driver_sql(sql, tuple(row.values()))

            assert archive.code_named(connection, str(number)) == {"a pickle"}, column
        assert archive.code_named(connection, "another") == set()
    asyncio.run(database.close())


def test_every_binary_column_is_checked_or_known_to_be_plain():
    copied = set(schema.metadata.sorted_tables) - set(NOT_COPIED)
    columns = (column for table in copied for column in table.c)
    binary = {str(c) for c in columns if isinstance(c.type, LargeBinary) and not c.primary_key}
    plain = {"runs.fingerprint", "tokens.digest", "side_effects.result"}
    plain |= {"file_contents.data", "skills.files"}

    assert binary - plain == set(map(str, archive.SERIALIZED_COLUMNS))
