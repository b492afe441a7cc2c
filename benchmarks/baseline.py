"""What people write themselves: FastAPI over `create_agent(...).astream`. No database."""

import json
import os
import socket
import sys
from collections.abc import AsyncIterator

import httpx
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel


class Question(BaseModel):
    input: str
    thread_id: str


def create_app(model: str) -> FastAPI:
    key = {"Authorization": f"Bearer {os.environ['TAVILY_API_KEY']}"}
    tavily = httpx.AsyncClient(base_url=os.environ["TAVILY_BASE_URL"], headers=key)

    @tool("TavilySearch")
    async def search(query: str) -> str:
        """Search the web."""
        response = await tavily.post("/search", json={"query": query, "max_results": 3})
        return response.raise_for_status().text

    agent = create_agent(model, [search], checkpointer=InMemorySaver())
    app = FastAPI()

    async def answer(question: Question) -> AsyncIterator[str]:
        async for chunk, _ in agent.astream(
            {"messages": [{"role": "user", "content": question.input}]},
            {"configurable": {"thread_id": question.thread_id}},
            stream_mode="messages",
        ):
            if isinstance(chunk, AIMessageChunk) and (text := chunk.text):
                yield json.dumps({"type": "chatbot", "content": text}) + "\n"

    @app.post("/stream_agent")
    async def stream_agent(question: Question) -> StreamingResponse:
        return StreamingResponse(answer(question))

    return app


if __name__ == "__main__":
    config = uvicorn.Config(create_app(sys.argv[1]), log_level="warning", timeout_keep_alive=75)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([listener])
