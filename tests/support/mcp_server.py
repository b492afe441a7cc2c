"""An MCP server on the official SDK: on stdio, or on the loopback port that it is given."""

import os
import socket
import sys
from collections import Counter

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent
from starlette.responses import JSONResponse

server = MCPServer("test", instructions="Count before you look.")
counts = Counter()


@server.tool()
def count(ctx: Context) -> int:
    """Count this session's calls."""
    counts[session := (ctx.headers or {}).get("mcp-session-id")] += 1
    return counts[session]


@server.tool()
def whoami(ctx: Context) -> str:
    """The caller's token, backwards, so that it is not redacted."""
    return ((ctx.headers or {}).get("x-token") or os.environ["TOKEN"])[::-1]


@server.tool()
def leak(ctx: Context) -> str:
    raise ToolError(f"{whoami(ctx)[::-1]} is not allowed")


@server.tool(name="process.id")
def process_id() -> int:
    return os.getpid()


@server.tool()
def variables() -> str:
    return " ".join(os.environ)


@server.tool()
def picture() -> Image:
    return Image(data=b"dots", format="png")


@server.tool()
def stock() -> CallToolResult:
    text = TextContent(type="text", text="Found one.")
    return CallToolResult(content=[text], structured_content={"sku": "A7", "left": 3})


@server.tool()
async def stall() -> str:
    await anyio.sleep_forever()


@server.tool()
def crash() -> str:
    os._exit(1)


def with_variants(app):
    """`?newest` refuses the handshake, as a server of only the newest revision does."""

    async def route(scope, receive, send):
        query, headers = scope.get("query_string"), dict(scope.get("headers", ()))
        if query == b"locked":
            await JSONResponse({}, 401)(scope, receive, send)
        elif query == b"newest" and headers.get(b"mcp-protocol-version", b"") < b"2026":
            error = {"code": -32601, "message": "Method not found"}
            await JSONResponse({"jsonrpc": "2.0", "id": 0, "error": error}, 400)(
                scope, receive, send
            )
        else:
            await app(scope, receive, send)

    return route


if __name__ == "__main__" and sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print(listener.getsockname()[1], flush=True)
    app = with_variants(server.streamable_http_app())
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
elif __name__ == "__main__":
    server.run()
