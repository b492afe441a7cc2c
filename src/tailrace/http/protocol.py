"""The seam between the engine and a wire protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fastapi import APIRouter, Request
from msgspec.structs import replace
from pydantic import BaseModel

from tailrace.agents.agent import Agents
from tailrace.agents.builtin.agent import Resources
from tailrace.config import Settings
from tailrace.db import Database
from tailrace.db.tables import runs, threads
from tailrace.http.auth import Auth
from tailrace.http.body_limits import has_large_body
from tailrace.http.caller import Caller
from tailrace.http.encoder import Encoder
from tailrace.http.errors import ErrorBody
from tailrace.http.headers import apply_headers
from tailrace.http.openapi import Error
from tailrace.http.request_files import RequestFiles
from tailrace.http.stream import RunStream
from tailrace.records import Run, Thread
from tailrace.runs.engine import Engine
from tailrace.runs.reader import Reader
from tailrace.runs.request import RunRequest

MakeEncoder = Callable[[Run], Encoder]


@dataclass(frozen=True)
class Server:
    """What routes work with."""

    engine: Engine
    resources: Resources
    auth: Auth
    encoders: Mapping[str, MakeEncoder]  # by the name that a run has as its `protocol`

    @property
    def settings(self) -> Settings:
        return self.engine.settings

    @property
    def database(self) -> Database:
        return self.engine.database

    @property
    def agents(self) -> Agents:
        return self.engine.agents

    def prepare(self, request: Request, run: RunRequest) -> None:
        """Check that the caller may ask for this run, and add what the request brought for it."""
        caller, agent = Caller.of(request), self.agents.get(run.agent)
        caller.check_request(run, agent)
        if run.thread_id is not None and (keys := caller.shown_state(agent)) is not None:
            run.options = replace(run.options, shown_state=keys)
        apply_headers(request, run)
        run.files = RequestFiles.of(request).take()
        run.is_large = has_large_body(request)
        run.file_quota = self.settings.max_owner_file_bytes

    async def start(self, request: Request, run: RunRequest) -> Reader:
        self.prepare(request, run)
        return await self.engine.start(run)

    async def stream(self, request: Request, run: RunRequest) -> RunStream:
        reader = await self.start(request, run)
        # A retry may read a run that another protocol started, or with other view options.
        encoder = self.encoders[run.protocol](run.as_viewed(reader.run))
        return RunStream(reader, encoder, self.settings.heartbeat_seconds)

    def rejoin(self, run: Run, *, after: int = 0, encoder: Encoder | None = None) -> RunStream:
        encoder = encoder or self.encoders[run.protocol](run)
        reader = self.engine.read(run)
        stream = RunStream(reader, encoder, self.settings.heartbeat_seconds, skip=after)
        stream.holds_status = False
        return stream

    async def run_for(self, caller: Caller, run_id: str) -> Run:
        return caller.check(await self.database.read(runs.get, run_id))

    async def thread_for(self, caller: Caller, thread_id: str) -> Thread:
        return caller.check_thread(await self.database.read(threads.get, caller.thread(thread_id)))


@dataclass(frozen=True)
class Protocol:
    routes: Callable[[Server], APIRouter]
    encoders: Mapping[str, MakeEncoder] = field(default_factory=dict)
    error_bodies: Mapping[str, ErrorBody] = field(default_factory=dict)  # by path prefix
    public_paths: tuple[str, ...] = ()
    error_model: type[BaseModel] = Error  # for OpenAPI
