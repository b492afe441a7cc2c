"""Search, extract and crawl, as the model sees them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tailrace.errors import ToolError
from tailrace.jsontext import Json, dumps
from tailrace.tools.tavily import Tavily
from tailrace.tools.tool import Tool

Mode = Literal["fast", "deep"]
SEARCH, EXTRACT, CRAWL = "TavilySearch", "TavilyExtract", "TavilyCrawl"
MAX_QUERY_LENGTH = 400
MAX_URLS = 20


class Depth(NamedTuple):
    level: str
    results: int
    images: bool
    crawled_pages: int


DEPTHS: dict[Mode, Depth] = {
    "fast": Depth("basic", results=3, images=False, crawled_pages=5),
    "deep": Depth("advanced", results=5, images=True, crawled_pages=15),
}
_STRINGS: Json = {"type": "array", "items": {"type": "string"}}
_SEARCH_FILTERS: Json = {
    "topic": {"type": "string", "enum": ["general", "news", "finance"]},
    "time_range": {"type": "string", "enum": ["day", "week", "month", "year"]},
    "include_domains": _STRINGS,
}


def _object(required: Json, optional: Json) -> Json:
    return {"type": "object", "properties": required | optional, "required": [*required]}


_SEARCH_PARAMETERS = _object(
    {"query": {"type": "string", "description": "A few keywords."}}, _SEARCH_FILTERS
)
_EXTRACT_PARAMETERS = _object({"urls": _STRINGS}, {})
_CRAWL_PARAMETERS = _object(
    {"url": {"type": "string"}},
    {"instructions": {"type": "string", "description": "What to look for."}},
)


@dataclass
class Web:
    tavily: Tavily
    key: str
    depth: Depth
    summarise: Callable[[str], Awaitable[str]]

    def tools(self) -> list[Tool]:
        return [
            Tool(
                SEARCH,
                "Search the web. Gives the address and an excerpt of each page found.",
                _SEARCH_PARAMETERS,
                self.search,
                idempotent=True,
            ),
            Tool(
                EXTRACT,
                "Read web pages whose addresses you have. Gives what they say about the question.",
                _EXTRACT_PARAMETERS,
                self.extract,
                idempotent=True,
            ),
            Tool(
                CRAWL,
                "Read a site, starting at one address and following its links. Slow.",
                _CRAWL_PARAMETERS,
                self.crawl,
                idempotent=True,
            ),
        ]

    async def search(self, arguments: Json) -> str:
        body = {name: arguments[name] for name in _SEARCH_FILTERS if arguments.get(name)} | {
            "query": str(_required(arguments, "query"))[:MAX_QUERY_LENGTH],
            "search_depth": self.depth.level,
            "max_results": self.depth.results,
            "include_images": self.depth.images,
            "include_favicon": True,
        }
        reply = await self.tavily.call("search", body, self.key)
        return dumps({name: reply.get(name) for name in ("query", "results", "images")}).decode()

    async def extract(self, arguments: Json) -> str:
        urls = _required(arguments, "urls")
        urls = urls if isinstance(urls, list) else [urls]
        if len(urls) > MAX_URLS:
            raise ToolError(f"Give at most {MAX_URLS} addresses at a time.")
        return await self._read("extract", {"urls": urls})

    async def crawl(self, arguments: Json) -> str:
        body = {"url": _required(arguments, "url"), "limit": self.depth.crawled_pages}
        if instructions := arguments.get("instructions"):
            body["instructions"] = instructions
        return await self._read("crawl", body)

    async def _read(self, operation: str, body: Json) -> str:
        body |= {"extract_depth": self.depth.level, "include_favicon": True}
        reply = await self.tavily.call(operation, body, self.key)
        pages = [page for page in reply.get("results") or () if page.get("raw_content")]
        failed = reply.get("failed_results") or []
        if not pages:
            raise ToolError(f"No page could be read. {dumps(failed).decode() if failed else ''}")
        content = "\n\n".join(f"Source: {page['url']}\n{page['raw_content']}" for page in pages)
        result = {
            "summary": await self.summarise(content),
            "urls": [page["url"] for page in pages],
            "favicons": [page["favicon"] for page in pages if page.get("favicon")],
        }
        return dumps(result | {"failed": failed} if failed else result).decode()


def _required(arguments: Json, name: str) -> object:
    if not arguments.get(name):
        raise ToolError(f"The argument `{name}` is required.")
    return arguments[name]
