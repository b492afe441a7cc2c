import jsonschema
import pytest

from tailrace.tools.schemas import with_plain_root
from tailrace.tools.tool import Tool

TEXT = {"type": "string"}
BY_ID = {"properties": {"kind": {"const": "id"}, "id": TEXT}, "required": ["kind", "id"]}
BY_NAME = {"properties": {"kind": {"const": "name"}, "name": TEXT}, "required": ["kind", "name"]}
EITHER = {"oneOf": [{"$ref": "#/$defs/id"}, BY_NAME], "$defs": {"id": BY_ID}}


def test_choices_become_one_object_that_takes_each():
    tool = Tool("find", "Find.", EITHER, None).schema

    assert tool["description"] == "Find.\nGive kind, id; or kind, name."
    assert (tool["parameters"]["required"], "oneOf" in tool["parameters"]) == (["kind"], False)
    for arguments in {"kind": "id", "id": "7"}, {"kind": "name", "name": "Ada"}:
        jsonschema.validate(arguments, tool["parameters"])


def test_all_parts_of_an_all_of_are_required():
    parts = [{"properties": {name: TEXT}, "required": [name]} for name in "ab"]

    assert with_plain_root({"allOf": parts}) == {
        "type": "object",
        "properties": {"a": TEXT, "b": TEXT},
        "required": ["a", "b"],
    }


@pytest.mark.parametrize(
    "schema",
    [{"anyOf": 3}, {"allOf": [True, None]}, {"oneOf": [{"$ref": "#/oneOf"}, {"required": [{}]}]}],
)
def test_a_malformed_schema_still_gives_an_object(schema):
    assert with_plain_root(schema)["properties"] == {}


def test_a_schema_that_refers_to_itself_is_folded_once():
    loop = {"anyOf": [{"$ref": "#/$defs/loop"}] * 50, "properties": {"a": TEXT}}

    assert with_plain_root({"allOf": [loop], "$defs": {"loop": loop}})["properties"] == {"a": TEXT}
