"""Makes a tool's JSON Schema one that every provider takes."""

from typing import Any

from tailrace.jsontext import Json

_COMBINERS = "allOf", "anyOf", "oneOf"
_EMPTY: Json = {"properties": {}, "required": []}


def with_plain_root(schema: Json) -> Json:
    """Fold a root `allOf`, `anyOf` or `oneOf`, which Claude and OpenAI refuse, into one object.

    The result takes whatever the schema did, and more. Its description says what was required.
    """
    if schema.keys().isdisjoint(_COMBINERS):
        return schema
    return _fold(schema, schema, {})


def _fold(schema: Any, root: Json, known: dict[int, Json]) -> Json:
    """`known` has the schemas met so far, by identity, since references may repeat or loop."""
    if not isinstance(schema, dict):
        return _EMPTY
    if id(schema) in known:
        return known[id(schema)]
    known[id(schema)] = _EMPTY
    folded = {key: value for key, value in schema.items() if key not in (*_COMBINERS, "$ref")}
    properties = dict(_typed(schema.get("properties"), dict))
    required = list(_typed(schema.get("required"), list))
    parts = _typed(schema.get("allOf"), list)
    if "$ref" in schema:
        parts = [*parts, _target(schema["$ref"], root)]
    for part in (_fold(part, root, known) for part in parts):
        for name, value in part["properties"].items():
            properties[name] = _typed(value, dict) | _typed(properties.get(name), dict)
        required += part["required"]
    for combiner in "anyOf", "oneOf":
        choices = [_fold(each, root, known) for each in _typed(schema.get(combiner), list)]
        if not choices:
            continue
        for name, value in _properties_of_any(choices).items():
            properties[name] = value | _typed(properties.get(name), dict)
        needs = [choice["required"] for choice in choices]
        required += [name for name in needs[0] if all(name in need for need in needs)]
        if all(needs):
            sets = "; or ".join(dict.fromkeys(", ".join(map(str, need)) for need in needs))
            folded["description"] = f"{folded.get('description', '')} Give {sets}.".strip()
    unique = list(dict.fromkeys(map(str, required)))
    known[id(schema)] = folded | {"type": "object", "properties": properties, "required": unique}
    return known[id(schema)]


def _properties_of_any(choices: list[Json]) -> dict[str, Json]:
    forms: dict[str, list[Json]] = {}
    for choice in choices:
        for name, value in choice["properties"].items():
            if _typed(value, dict) not in forms.setdefault(name, []):
                forms[name].append(_typed(value, dict))
    return {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}


def _target(reference: object, root: Json) -> Any:
    found: Any = root
    for step in str(reference).removeprefix("#/").split("/"):
        found = _typed(found, dict).get(step)
    return found


def _typed(value: object, kind: type) -> Any:
    """A schema comes from a server or a client, so a part of the wrong type counts as empty."""
    return value if isinstance(value, kind) else kind()
