"""Seeded sequences of all that a client can do to a thread, checked against a simple oracle.

Every turn has one shape: the agent charges, may refund after an approval, and answers. Its answer
comes at once, fails the first time, or is held until the test lets it go. After each move, the
state, the transcript, the model's prompt and the side effects must be what the oracle says.

`SEQUENCES=20` tries that many seeds, and `SEQUENCE_MOVES=500` makes each longer.
"""

import os
import random
import re
import signal
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

import pytest

from tailrace.testing import Call, Fault, Reply, script
from tests.support.server import new_id, wait_until
from tests.support.shop import Shop
from tests.support.wires import Turn

SEEDS = range(int(os.environ.get("SEQUENCES", 1)))
MOVES = int(os.environ.get("SEQUENCE_MOVES", 80))
MOVES_BETWEEN_CRASHES = 45
CONFIG = """
[agents.agent]
tools = ["charge", "refund"]

[agents.own]
graph = "own.py:graph"
resume_after_crash = true

[tools.charge]
type = "http"
method = "POST"
url = "${SHOP}/charge/{order}"
parameters = { order = "string" }

[tools.refund]
type = "http"
method = "POST"
url = "${SHOP}/refund/{order}"
parameters = { order = "string" }
approval = true
"""
GRAPH = '''
import operator
import os
from typing import Annotated

import httpx
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

CallId = Annotated[str, InjectedToolCallId]
shop = httpx.Client(base_url=os.environ["SHOP"])


class State(MessagesState):
    ledger: Annotated[list[str], operator.add]


def book(path, call_id):
    result = ToolMessage(shop.post(path).text, tool_call_id=call_id)
    return Command(update={"ledger": [path], "messages": [result]})


@tool
def charge(order: str, call_id: CallId):
    """Charge for an order."""
    return book(f"/charge/{order}", call_id)


@tool
def refund(order: str, call_id: CallId):
    """Refund an order."""
    return book(f"/refund/{order}", call_id) if interrupt("Refund?") is True else "Denied."


claude = ChatAnthropic(model="claude-sonnet-5-6").bind_tools([charge, refund])


async def model(state):
    return {"messages": [await claude.ainvoke(state["messages"])]}


graph = StateGraph(State).add_node(model).add_node("tools", ToolNode([charge, refund]))
graph.set_entry_point("model").add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
'''
MODES = ["values"], ["messages-tuple"], ["updates", "custom"], None  # None is `wait`
CALL, DENIED = "call", "denied"


@dataclass
class Question:
    """A message, and what has become of its script. No rollback undoes that."""

    number: int
    refunds: bool
    fails: bool
    is_held: bool
    headers: dict
    checkpoint: str | None
    gate: str = field(default_factory=new_id)
    answer_calls: int = 0  # how often the model must have been asked for the answer

    def __post_init__(self):
        tools = ["charge", "refund"] if self.refunds else ["charge"]
        calls = [Reply(calls=[Call(name, order=str(self.number))]) for name in tools]
        answer = Reply(
            f"a{self.number}",
            gate=self.gate if self.is_held else None,
            fault=Fault(status=400, times=1) if self.fails else None,
        )
        self.steps = len(calls)
        self.text = script(*calls, answer, text=f"q{self.number} {self.gate}")


@dataclass(frozen=True)
class Expected:
    """The oracle's thread. A message is a question, an answer, a call or a call's result."""

    messages: tuple[str, ...] = ()
    status: str = "completed"  # or waiting, running, failed or stopped
    question: Question | None = None  # that of the last run, unless an update came after it
    before: "Expected | None" = None  # what a rollback of the running run returns to

    def then(self, *messages, **changes):
        return replace(self, messages=(*self.messages, *messages), **changes)

    def stopped(self):
        return replace(self, status="stopped", before=None)

    def rolled_back(self):
        """A retry or a recovery is only stopped: the work is an earlier run's."""
        return self.before or self.stopped()

    @property
    def said(self):
        return [message for message in self.messages if re.fullmatch(r"[qa]\d+", message)]


def label(message):
    """The oracle's name for a message of the state."""
    if message["type"] == "tool":
        path = re.search(r"/(charge|refund)/\d+", str(message["content"]))
        return path[0] if path else DENIED
    if message.get("tool_calls"):
        return CALL
    return re.search(r"\b[qa]\d+\b", str(message["content"]))[0]


def said_in(pairs):
    """The oracle's names for what is said in pairs of a role and a text."""
    said = []
    for role, text in pairs:
        if role in ("user", "assistant"):
            said += text.split()[:1] if role == "user" else text.split()
    return said


class Conversation:
    """Makes each move on a real thread and on the oracle's."""

    def __init__(self, world, agent):
        self.world, self.agent = world, agent
        self.server, self.rng = world.server, world.rng
        self.id = new_id()
        self.path = f"/threads/{self.id}"
        self.expected = Expected()
        self.checkpoints = {}  # what the thread was at each, for forks
        self.head = None
        self.moves = []
        self.server.http.post("/threads", json={"thread_id": self.id}).raise_for_status()

    def possible_moves(self):
        expected = self.expected
        moves = [self.send]
        if self.checkpoints:
            moves.append(self.fork)
        if expected.status == "running":
            return [*moves, self.stop, self.roll_back, self.release, self.retry, self.update]
        if expected.status == "waiting":
            moves += [self.approve] * 3
        elif expected.messages:
            moves.append(self.update)
        if expected.question and expected.status in ("failed", "stopped"):
            moves += [self.retry] * 3
        elif expected.question and expected.question.headers:
            moves.append(self.retry)
        return moves

    def send(self, checkpoint=None):
        rng, before, fields = self.rng, self.expected, {}
        if before.status == "running":
            fields["multitask_strategy"] = strategy = rng.choice(["interrupt", "rollback"])
            before = before.stopped() if strategy == "interrupt" else before.rolled_back()
        fate = rng.choice(["answers", "fails", "is held", "is held"])
        question = Question(
            next(self.world.numbers),
            refunds=rng.random() < 0.4,
            fails=fate == "fails",
            is_held=fate == "is held",
            headers=rng.choice([{}, {"Idempotency-Key": new_id()}]),
            checkpoint=checkpoint,
        )
        self.note(f"q{question.number}", fate, "refunds" * question.refunds, *fields.values())
        base = self.checkpoints[checkpoint] if checkpoint else before
        if base.status == "waiting":
            base = base.then(DENIED)
        charge = f"/charge/{question.number}"
        self.world.effects[charge] += 1
        self.expected = base.then(
            f"q{question.number}", CALL, charge, question=question, before=before
        )
        if question.refunds:
            self.expected = self.expected.then(CALL, status="waiting", before=None)
        else:
            self.expect_answer()
        self.await_run(self.ask(question, **fields))

    def fork(self):
        checkpoint = self.rng.choice([*self.checkpoints])
        self.note("from", self.checkpoints[checkpoint].status, *self.checkpoints[checkpoint].said)
        self.send(checkpoint)

    def retry(self):
        """Send the last message again, in any stream mode."""
        expected = self.expected
        runs = self.server.runs(thread_id=self.id)
        goes_on = expected.status in ("failed", "stopped")
        if goes_on:
            self.expected = replace(expected, before=None)
            self.expect_answer()
        run_id = self.ask(expected.question)
        assert (run_id not in [run["id"] for run in runs]) == goes_on
        self.await_run(run_id)

    def approve(self):
        """Answer by either route, and then once more with the checkpoint."""
        waiting, allows, at = self.expected, self.rng.random() < 0.7, self.head
        by_sdk = self.rng.random() < 0.5
        self.note(allows, "by the SDK" * by_sdk)
        refund = f"/refund/{waiting.question.number}"
        if allows:
            self.world.count_refund(refund)
        self.expected = waiting.then(refund if allows else DENIED, before=waiting)
        self.expect_answer()
        resume = {"assistant_id": self.agent, "command": {"resume": allows}, "checkpoint_id": at}
        if by_sdk:
            run_id = self.post("/runs", resume).raise_for_status().json()["run_id"]
        else:
            run = next(r for r in self.server.runs(thread_id=self.id) if r["status"] == "waiting")
            decisions = {"decisions": {run["interrupts"][0]["id"]: allows}}
            reply = self.server.http.post(f"/api/runs/{run['id']}/approve", json=decisions)
            assert reply.is_success, reply.text
            run_id = reply.json()["id"]
        self.await_run(run_id)
        assert self.post("/runs", resume).status_code == 409

    def stop(self):
        self.post(f"/runs/{self.live_run()}/cancel?wait=true").raise_for_status()
        self.expected = self.expected.stopped()

    def roll_back(self):
        self.post(f"/runs/{self.live_run()}/cancel?wait=true&action=rollback").raise_for_status()
        self.expected = self.expected.rolled_back()

    def release(self):
        run_id, question = self.live_run(), self.expected.question
        question.is_held = False
        self.world.sim.release(question.gate)
        self.expected = self.expected.then(f"a{question.number}", status="completed", before=None)
        assert self.server.ended(run_id)["status"] == "completed"

    def update(self):
        """Add an answer, or rewrite the last one."""
        expected, text = self.expected, f"a{next(self.world.numbers)}"
        message, kept = {"type": "ai", "content": text}, expected.messages
        if expected.status == "completed" and self.rng.random() < 0.5:
            self.note("in place of", kept[-1])
            message["id"] = self.state()["values"]["messages"][-1]["id"]
            kept = kept[:-1]
        self.note(text)
        reply = self.post("/state", {"values": {"messages": [message]}, "as_node": "model"})
        if expected.status == "running":
            assert reply.status_code == 409
        else:
            assert reply.is_success, reply.text
            self.expected = Expected((*kept, text))

    def recover(self):
        """After a crash, a new run asks for the answer again."""
        if self.expected.status == "running":
            self.expected = replace(self.expected, before=None)
            self.expect_answer()
            self.await_model()
            # A turn is recovered only three times.
            if self.rng.random() < 0.5 or self.expected.question.answer_calls > 3:
                self.note("and release")
                self.release()

    def expect_answer(self):
        question = self.expected.question
        question.answer_calls += 1
        if question.is_held:
            self.expected = replace(self.expected, status="running")
        elif question.fails and question.answer_calls == 1:
            self.expected = replace(self.expected, status="failed", before=None)
        else:
            answer = f"a{question.number}"
            self.expected = self.expected.then(answer, status="completed", before=None)

    def ask(self, question, **fields):
        """Send the question and leave. Give the id of the run that took it."""
        modes = self.rng.choice(MODES)
        body = fields | {
            "assistant_id": self.agent,
            "input": {"messages": [{"type": "human", "content": question.text}]},
            "checkpoint_id": question.checkpoint,
            "stream_mode": modes or [],
        }
        turn = Turn(f"{self.path}/runs/{'stream' if modes else 'wait'}", body, question.headers)
        with turn.open(self.server, {"X-On-Disconnect": "continue"}) as response:
            assert response.status_code == 200, response.read()
            if self.expected.status != "running":
                response.read()
            return response.headers["X-Run-Id"]

    def await_run(self, run_id):
        if self.expected.status == "running":
            self.await_model()
        else:
            run = self.server.ended(run_id)
            assert run["status"] == self.expected.status, run

    def await_model(self):
        question = self.expected.question
        wait_until(lambda: len(self.answer_prompts(question)) >= question.answer_calls, 10)
        shown = self.answer_prompts(question)[-1].turns
        assert said_in((turn.role, turn.text) for turn in shown) == self.expected.said

    def answer_prompts(self, question):
        def asks_for_answer(seen):
            own = seen.turns[-1 - 2 * question.steps :]
            return question.gate in own[0].text and len(own) == 1 + 2 * question.steps

        return [*filter(asks_for_answer, self.world.sim.seen(question.gate))]

    def check(self):
        expected = self.expected
        if expected.question:
            assert len(self.answer_prompts(expected.question)) == expected.question.answer_calls
        if expected.status == "running":
            return
        state = self.state()
        values = state["values"] or {}
        assert tuple(map(label, values.get("messages", []))) == expected.messages
        assert said_in(self.server.history(self.id)) == expected.said
        assert bool(state["interrupts"]) == (expected.status == "waiting")
        if self.agent == "own":
            assert values.get("ledger", []) == [m for m in expected.messages if m.startswith("/")]
        self.head = state["checkpoint"] and state["checkpoint"]["checkpoint_id"]
        # A retry removes the checkpoint that a stop or a failure left.
        if expected.messages and expected.status in ("completed", "waiting"):
            self.checkpoints[self.head] = expected

    def live_run(self):
        (run,) = self.server.runs(thread_id=self.id, status="running")
        return run["id"]

    def state(self):
        return self.server.http.get(f"{self.path}/state").raise_for_status().json()

    def post(self, path, body=None):
        return self.server.http.post(self.path + path, json=body)

    def note(self, *words):
        self.moves[-1] += [str(word) for word in words if word != ""]


class World:
    def __init__(self, server, sim, shop, seed):
        self.server, self.sim, self.shop = server, sim, shop
        self.rng = random.Random(seed)
        self.numbers = count(1)
        self.effects = Counter()  # how often each path must have been called
        self.allowed = Counter()  # how often more it may have been
        self.conversations = [Conversation(self, agent) for agent in ["agent", "own"] * 2]

    def count_refund(self, path):
        """A call that is approved again after a rollback may be made again, or its result used."""
        (self.allowed if self.effects[path] else self.effects)[path] += 1

    def move(self):
        conversation = self.rng.choice(self.conversations)
        move = self.rng.choice(conversation.possible_moves())
        self.make(conversation, move.__name__, move)

    def crash(self):
        self.server.restart(signal.SIGKILL)
        for conversation in self.conversations:
            self.make(conversation, "crash", conversation.recover)

    def make(self, conversation, name, move):
        conversation.moves.append([name])
        try:
            move()
            conversation.check()
            called = Counter(request["path"] for request in self.shop.requests)
            assert (self.effects - called, called - self.effects - self.allowed) == ({}, {})
        except Exception as error:
            moves = "\n".join(map(" ".join, conversation.moves))
            error.add_note(f"The moves on this thread of {conversation.agent!r}:\n{moves}")
            raise


@pytest.mark.parametrize("seed", SEEDS)
def test_any_sequence_of_moves_leaves_what_the_oracle_says(serve_on_database, sim, seed):
    with Shop() as shop:
        files = {"tailrace.toml": CONFIG, "own.py": GRAPH}
        world = World(serve_on_database({"SHOP": shop.url}, files=files), sim, shop, seed)
        for number in range(1, MOVES + 1):
            world.move()
            if number % MOVES_BETWEEN_CRASHES == 0:
                world.crash()

    if seed == 0:  # the one that always runs must leave out no kind of move
        made = {move[0] for conversation in world.conversations for move in conversation.moves}
        assert made == {
            *["send", "fork", "retry", "approve", "stop", "roll_back", "release", "update", "crash"]
        }
