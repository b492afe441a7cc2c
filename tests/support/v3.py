"""A client for `/v3/agent`."""

import json
from contextlib import contextmanager

import httpx

from tests.support.tokens import bearer, issue


def events_in(lines):
    payloads = (line[5:].strip() for line in lines if line.startswith("data:"))
    return (json.loads(payload) for payload in payloads if payload)


def text_of(events, kind="langchain_message_chunk"):
    return "".join(event["content_text"] for event in events if event["type"] == kind)


class V3:
    """Holds a new token, made with the arguments of `tokens.issue`."""

    def __init__(self, server, kind="owner", **token):
        self.token = issue(server, kind, **token)
        # Nobody closes this client, so it keeps no idle connection.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(
            base_url=server.url, headers=bearer(self.token), timeout=60, limits=limits
        )

    @contextmanager
    def asking(self, message, thread=None, headers=None, **fields):
        body = json.dumps({"user_input": message, "conversation_id": thread} | fields)
        headers = {"Content-Type": "application/json"} | (headers or {})
        with self.http.stream(
            "POST", "/v3/agent/stream", content=body, headers=headers
        ) as response:
            yield response

    def post(self, *args, **kwargs):
        with self.asking(*args, **kwargs) as response:
            response.read()
            return response

    def ask(self, *args, **kwargs):
        response = self.post(*args, **kwargs)
        assert response.status_code == 200, response.text
        return list(events_in(response.iter_lines()))

    def replay(self, run_id, after=0):
        response = self.http.get(f"/api/runs/{run_id}/stream", params={"after": after})
        return list(events_in(response.raise_for_status().iter_lines()))

    def upload(self, name, data, declared="application/octet-stream"):
        response = self.http.post("/v3/agent/files", files={"file": (name, data, declared)})
        return response.raise_for_status().json()
