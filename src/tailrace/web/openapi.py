"""The app, with tokens in its OpenAPI document: the gate checks them, unknown to FastAPI."""

from fastapi import FastAPI

from tailrace.jsontext import Json
from tailrace.web.protocols import PUBLIC_PATHS

_TOKEN = {
    "type": "http",
    "scheme": "bearer",
    "description": "From `tailrace token create`. A local caller may need none, except on `/v3`.",
}


class App(FastAPI):
    def openapi(self) -> Json:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": _TOKEN}
        document["security"] = [{"token": []}]
        for path in document["paths"].keys() & PUBLIC_PATHS:
            for operation in document["paths"][path].values():
                operation["security"] = []
        return document
