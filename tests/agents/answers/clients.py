"""One conversation with a graph, as each chat protocol's client holds it."""

from functools import cache

from sqlalchemy import NullPool, create_engine

from tailrace.db.checkpoints.unpacker import load_value
from tailrace.db.tables import usage
from tailrace.records import ThreadKey
from tests.support.server import new_id
from tests.support.tokens import bearer, issue
from tests.support.wires import WIRES, Turn, frames_of

CHAT_WIRES = ["stream_agent", "v3", "ag_ui", "ai_sdk", "openai", "whole"]
NAMED = {wire.name: wire for wire in WIRES}


def database_of(server):
    return _engine(next(server.data.glob("*.db"))).connect()


@cache
def _engine(file):
    return create_engine(f"sqlite:///{file}", poolclass=NullPool)


@cache
def token_for(server, agent):
    """Some protocols have no other way to name an agent."""
    return bearer(issue(server, "owner", agent=agent, owner="default"))


class Client:
    """It resends the conversation where its protocol does, with the text that it was given."""

    def __init__(self, server, agent, wire):
        self.server, self.agent, self.wire, self.thread = server, agent, wire, new_id()
        self.messages = []
        self.frames = []

    def send(self, question, system=None):
        self.messages.append({"id": new_id(), "role": "user", "content": question})
        self.turn = self._turn(question, system)
        self.response = self.turn.send(self.server)
        self.run_id = self.response.headers.get("X-Run-Id")

    def ask(self, question, system=None):
        """The pieces of the answer, as they came."""
        self.send(question, system)
        if self.wire == "whole":
            [choice] = self.response.raise_for_status().json()["choices"]
            pieces = [choice["message"]["content"] or ""]
        else:
            self.frames = frames_of(self.response)
            assert NAMED[self.wire].succeeded(self.frames), self.frames[-2:]
            pieces = [*filter(None, map(NAMED[self.wire].text, self.frames))]
        self.messages.append({"id": new_id(), "role": "assistant", "content": "".join(pieces)})
        return pieces

    def history(self, role):
        return [text for speaker, text in self.server.history(self.thread) if speaker == role]

    def state(self):
        reply = self.server.http.get(f"/threads/{self.thread}/state").raise_for_status()
        return reply.json()["values"]

    def has_forked(self):
        with database_of(self.server) as connection:
            return any(run.kind == "fork" for run in self._runs(connection))

    def stored_inputs(self):
        with database_of(self.server) as connection:
            return [load_value(connection, run.thread, run.input) for run in self._runs(connection)]

    def _runs(self, connection):
        return usage.attempts(connection, ThreadKey("default", self.thread))

    def _turn(self, question, system):
        opening = [{"id": "system", "role": "system", "content": system}] if system else []
        messages = [*opening, *self.messages]
        if self.wire in ("openai", "whole"):
            body = {"model": self.agent, "stream": self.wire == "openai", "messages": messages}
            return Turn("/v1/chat/completions", body, {"X-Thread-Id": self.thread})
        turn = NAMED[self.wire].turn(self.thread, question)
        if self.wire == "ai_sdk":
            messages = [m | {"parts": [{"type": "text", "text": m["content"]}]} for m in messages]
        if "messages" in turn.body:
            return Turn(f"{turn.path}/{self.agent}", turn.body | {"messages": messages})
        return Turn(turn.path, turn.body, token_for(self.server, self.agent))
