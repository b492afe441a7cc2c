"""Starts or rejoins a run for an HTTP request, and streams it back."""

from fastapi import Request

from tailrace.http.auth import principal_of
from tailrace.http.body_limits import has_large_body
from tailrace.http.encoder import Encoder
from tailrace.http.headers import extras_in
from tailrace.http.protocol import MakeEncoder
from tailrace.http.stream import RunStream
from tailrace.http.user_message import files_of
from tailrace.runs.reader import Reader
from tailrace.runs.request import RunRequest
from tailrace.services import Services


def complete(request: Request, run: RunRequest) -> None:
    """Add what the request brought beside its protocol's own fields: headers and files."""
    extras_in(request).add_to(run)
    run.files = files_of(request).take()
    run.is_large = has_large_body(request)


async def start_run(services: Services, request: Request, run: RunRequest) -> Reader:
    complete(request, run)
    return await services.runs.start(run)


async def stream_run(
    services: Services, request: Request, run: RunRequest, make_encoder: MakeEncoder
) -> RunStream:
    reader = await start_run(services, request, run)
    encoder = make_encoder(run.as_viewed(reader.run))
    return RunStream(reader, encoder, services.settings.heartbeat_seconds)


async def rejoin(
    services: Services, request: Request, encoder: Encoder, *, after: int = 0
) -> RunStream:
    """Stream the encoder's run from its start, less its first `after` frames."""
    reader = await services.runs.join(principal_of(request), encoder.run)
    stream = RunStream(reader, encoder, services.settings.heartbeat_seconds, skip=after)
    stream.holds_status = False
    return stream
