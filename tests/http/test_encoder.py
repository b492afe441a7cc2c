"""The framing: any value is one event, whichever line breaks a client splits on."""

import json

from hypothesis import given
from hypothesis import strategies as st

from tailrace.http.encoder import ndjson, sse
from tailrace.jsontext import plain, squashed, well_formed

AWKWARD = ["\0", "\r", "\n\n", "\x0b", "\x1c", "\x85", "\u2028", "\u2029", "data: ", "%s", "\\"]
HALVES = ["\ud83c", "\udf0a"]
texts = st.lists(st.sampled_from(AWKWARD + HALVES) | st.text(max_size=2), max_size=6).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
).map(plain)


def strictly(text):
    return json.loads(text, parse_constant=lambda name: f"{name} is not JSON")


@given(st.lists(values, max_size=3))
def test_each_value_is_one_line_of_ndjson(sent):
    lines = b"".join(map(ndjson, sent)).decode().splitlines()

    assert [*map(strictly, lines)] == sent


@given(values, st.sampled_from([None, "data"]))
def test_each_value_is_one_server_sent_event(sent, name):
    frame = sse(sent, name).decode()
    *head, data, blank = frame.splitlines()

    assert (head, data[:6], blank) == (["event: data"] if name else [], "data: ", "")
    assert strictly(data[6:]) == sent
    assert frame.index("\n\n") == len(frame) - 2


@given(texts)
def test_text_is_mended_as_a_browser_would(text):
    assert well_formed(text) == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@given(texts)
def test_squashing_a_long_text_loses_only_white_space(text):
    assert squashed(" " * 65_533 + text) == "".join(text.split())
