"""Reads LangServe's streams without a client."""

import json

import jsonpatch


def strict(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def events_in(response):
    """Each event's name and data."""
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    events = []
    for line in response.text.splitlines():
        if line.startswith("event: "):
            events.append([line.removeprefix("event: "), None])
        elif line.startswith("data: "):
            events[-1][1] = strict(line.removeprefix("data: "))
        else:
            assert not line or line.startswith(":")
    return [tuple(event) for event in events]


def data_in(response):
    """The data of a stream that ended well."""
    events = events_in(response)
    assert events[-1] == ("end", None)
    return [data for name, data in events if name == "data"]


def log_in(response):
    """The document that a `/stream_log` builds."""
    return jsonpatch.apply_patch(None, [op for patch in data_in(response) for op in patch["ops"]])


def asked(text, thread=None):
    body = {"input": {"messages": [{"type": "human", "content": text}]}}
    return body | ({"config": {"configurable": {"thread_id": thread}}} if thread else {})
