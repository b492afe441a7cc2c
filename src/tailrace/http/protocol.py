"""What a wire protocol gives the app."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fastapi import APIRouter
from pydantic import BaseModel

from tailrace.http.encoder import Encoder
from tailrace.http.errors import ErrorBody
from tailrace.http.openapi import Error
from tailrace.records import Run
from tailrace.services import Services

MakeEncoder = Callable[[Run], Encoder]


@dataclass(frozen=True)
class WireProtocol:
    routes: Callable[[Services], APIRouter]  # only builds them, and calls no service
    encoders: Mapping[str, MakeEncoder] = field(default_factory=dict)  # by a run's `protocol`
    error_bodies: Mapping[str, ErrorBody] = field(default_factory=dict)  # by path prefix
    public_paths: tuple[str, ...] = ()
    error_model: type[BaseModel] = Error  # for OpenAPI
