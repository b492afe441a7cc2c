from fastapi import APIRouter

from tailrace.http.protocol import Protocol

PROTOCOL = Protocol(lambda server: APIRouter())
