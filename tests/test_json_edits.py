import msgspec
from hypothesis import given
from hypothesis import strategies as st

from tailrace.json_edits import Edit, difference, edited
from tailrace.jsontext import dumps

JSON = st.recursive(
    st.sampled_from([None, 0, 1, 1.0, True, "", "a"]),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=15,
)


@given(JSON, JSON)
def test_a_stored_edit_gives_the_new_value_exactly_and_leaves_the_old(old, new):
    before = dumps(old)
    stored = msgspec.msgpack.encode(difference(old, new))

    assert dumps(edited(old, msgspec.msgpack.decode(stored, type=Edit))) == dumps(new)
    assert dumps(old) == before


def test_an_edit_holds_only_what_changed():
    texts = [f"{number} " * 100 for number in range(100)]
    old = {"window": texts, "deep": {"files": dict.fromkeys(texts, "x")}}
    new = {"deep": {"files": dict.fromkeys(texts[1:], "x")}, "window": [*texts[1:], "new"]}

    assert len(msgspec.msgpack.encode(difference(old, new))) < 100
