"""The examples in docs/langgraph-sdk.md."""

from tests.support.frontends import printed_by, snippet


def test_the_python_example(server, capsys):
    exec(snippet("langgraph-sdk.md", "python", server), {})
    assert "scripted" in capsys.readouterr().out


def test_the_js_example(server):
    assert printed_by("langgraph", snippet("langgraph-sdk.md", "js", server)) == ["ai"]
