"""Who is asking, and what they may do."""

from dataclasses import dataclass

from fastapi import Request

from tailrace.agents.agent import Agent, Agents
from tailrace.db.tables.tokens import Token
from tailrace.errors import Forbidden, InvalidRequest, NotFound
from tailrace.records import DEFAULT_OWNER, Run, Thread, ThreadKey
from tailrace.runs.request import RunRequest, check_id


@dataclass(frozen=True)
class Caller:
    owner: str = DEFAULT_OWNER
    agent: str | None = None  # the only one that it may use
    admin: bool = False  # sees every owner's runs
    shared: bool = False  # its token may sit in a web page, so it may only run, upload and rejoin
    has_token: bool = False
    token_id: str | None = None  # of a stored token, which may be revoked or expire

    @staticmethod
    def holding(token: Token) -> "Caller":
        admin, shared = token.kind == "admin", token.kind == "shared"
        return Caller(token.owner, token.agent, admin, shared, has_token=True, token_id=token.id)

    @staticmethod
    def of(request: Request) -> "Caller":
        caller: Caller = request.scope["tailrace.caller"]
        return caller

    @staticmethod
    def trusted(request: Request) -> "Caller":
        """For a route that lists, reads back, approves or deletes."""
        if (caller := Caller.of(request)).shared:
            raise Forbidden(
                "This token may only run its agent. For this, use a token made with --owner."
            )
        return caller

    def pick_agent(self, agents: Agents, name: str | None = None) -> Agent:
        if self.agent and name not in (None, self.agent):
            raise Forbidden(f"This token is for the agent {self.agent!r}, not {name!r}.")
        return agents.get(name or self.agent)

    def pick_chat_agent(self, agents: Agents, name: str | None = None) -> Agent:
        if not (agent := self.pick_agent(agents, name)).chats:
            raise InvalidRequest(
                f"The agent {agent.name!r} has no `messages` in its state, so it cannot chat. "
                f"Send it its own input at /{agent.name}/invoke or /runs/stream."
            )
        return agent

    def may_use(self, agent: str | None) -> bool:
        """Whether a thread or run of the caller's owner, with this agent, is within its reach."""
        return self.agent is None or agent in (None, self.agent)

    def thread(self, thread_id: str) -> ThreadKey:
        return ThreadKey(self.owner, check_id("thread id", thread_id))

    def check_request(self, run: RunRequest, agent: Agent) -> None:
        """What a shared token may not ask for, on any protocol."""
        if not self.shared:
            return
        if any(message.type == "remove" for message in run.new_messages):
            raise Forbidden("This token may not remove messages. Use a token made with --owner.")
        if any(message.type == "system" for message in run.new_messages):
            raise Forbidden("This token may not send system messages. Use one made with --owner.")
        # Messages are shown from the user's last one on, which must not be an earlier turn's.
        asks = run.continues or any(message.type == "human" for message in run.new_messages)
        if agent.chats and run.thread_id is not None and not asks:
            raise InvalidRequest("With this token, a turn needs a message from the user.")
        # The operator pays for the model that a page picks.
        if (asked := run.options.agent.model) and agent.takes_model_choice:
            listed = agent.listed_models()
            if agent.model_id(asked) not in listed:
                raise Forbidden(f"This token may only use {', '.join(map(str, listed))}.")

    def shown_state(self, agent: Agent) -> tuple[str, ...] | None:
        """The keys of a thread's state that it may see; None is all. A Runnable has no state."""
        return agent.shared_keys if self.shared else None

    def check(self, run: Run) -> Run:
        if self.admin or (run.owner == self.owner and self.may_use(run.agent)):
            return run
        raise NotFound(f"There is no run with the id {run.id!r}.")

    def check_thread(self, thread: Thread) -> Thread:
        if thread.owner == self.owner and self.may_use(thread.agent):
            return thread
        raise NotFound(f"There is no conversation with the id {thread.thread_id!r}.")
