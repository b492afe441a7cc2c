"""Whatever fills a place arrives as it is, and is never read as a place itself."""

from hypothesis import given
from hypothesis import strategies as st

from tailrace.config.template import Template
from tailrace.errors import ToolError
from tailrace.tools.filling import Values

PLACES = ["{{V}}", "{{ V }}", "{{SECRET}}", "${FIXED}", "{x}"]
texts = st.lists(st.sampled_from([*PLACES, *'{}$"\\\r\n\0é ', "\\1"]), max_size=5).map("".join)


@given(st.lists(st.sampled_from([*PLACES, "-", '"']), max_size=6), texts, texts, st.booleans())
def test_each_place_is_filled_once(pieces, value, argument, overrides):
    template = Template.parse("".join(["-", *pieces]), {"FIXED": "{{SECRET}}"})
    stored = {"SECRET": "hidden", "V": "unused" if overrides else value}
    values = Values(stored, {"V": value} if overrides else {}, {"x": argument})

    filled = dict(zip(PLACES, [value, value, "hidden", "{{SECRET}}", argument], strict=True))
    expected = "-" + "".join(filled.get(piece, piece) for piece in pieces)
    assert values.text(template) == expected
    assert values.json({"a": [template]}) == {"a": [expected]}


@given(texts)
def test_no_value_adds_a_header(value):
    try:
        headers = Values({}, {"V": value}).headers({"A": Template.parse("<{{V}}>", {})})
    except ToolError:
        assert {*value} & {*"\r\n\0"}
    else:
        assert headers == {"A": f"<{value}>"}
        assert not {*value} & {*"\r\n\0"}
