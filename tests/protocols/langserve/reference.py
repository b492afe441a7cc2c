"""LangServe itself, listening on the socket whose descriptor is the first argument."""

import socket
import sys

import runnables
import uvicorn
from fastapi import FastAPI
from langserve import add_routes

app = FastAPI()
for name in runnables.SHARED:
    add_routes(app, getattr(runnables, name), path=f"/{name}")
uvicorn.Server(uvicorn.Config(app)).run([socket.socket(fileno=int(sys.argv[1]))])
