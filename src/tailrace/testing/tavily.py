"""Tavily's search, extract, crawl and usage routes, scripted by words in the query or URL."""

import asyncio
import re
import time
import uuid
from typing import Any

from tailrace.testing.gates import Gates
from tailrace.testing.refusal import Refusal
from tailrace.testing.seen import Json, Seen

_WORD = re.compile(r"\b(gate|sleep|fail|size):(\w(?:[\w.-]*\w)?)")
_FILLER = "This page is simulated, and this sentence only makes it longer. "
_RANGES = {
    "max_results": (0, 20),
    "chunks_per_source": (1, 5),
    "max_depth": (1, 5),
    "max_breadth": (1, 500),
    "limit": (1, 1_000_000),
}
_CHOICES = {
    "search_depth": ("basic", "advanced", "fast", "ultra-fast"),
    "extract_depth": ("basic", "advanced"),
    "topic": ("general", "news", "finance"),
    "time_range": ("day", "week", "month", "year", "d", "w", "m", "y"),
    "format": ("markdown", "text"),
}
_FAILURES = {
    401: "Unauthorized: missing or invalid API key.",
    429: "Your request has been blocked due to excessive requests. Please reduce rate of requests.",
    432: "This request exceeds your plan's set usage limit.",
    433: "This request exceeds the pay-as-you-go limit.",
}


def error_body(refusal: Refusal) -> Json:
    return {"detail": {"error": refusal.message}}


async def answer(seen: Seen, gates: Gates) -> Json:
    if not seen.key or seen.has_bad_key:
        raise Refusal(_FAILURES[401], 401)
    if seen.path == "/usage":
        if "limited" in seen.key:
            raise Refusal(_FAILURES[429], 429, retry_after=60)
        account = {"current_plan": "Simulated", "plan_usage": 0, "plan_limit": 1000}
        return {"key": {"usage": 0, "limit": 1000}, "account": account}
    body = {name: value for name, value in seen.body.items() if value is not None}
    _check_options(body)
    subject = " ".join(str(body.get(name, "")) for name in ("query", "url", "urls"))
    try:
        size = await _obey(dict(_WORD.findall(subject)), gates)
    except ValueError as error:
        raise Refusal(f"The simulator cannot read a scripting word: {error}") from None
    result = PATHS[seen.path](body, size)
    if body.get("include_usage"):
        result["usage"] = {"credits": 2 if "advanced" in body.values() else 1}
    elapsed = round(time.monotonic() - seen.started, 2)
    return {**result, "response_time": elapsed, "request_id": str(uuid.uuid4())}


def _check_options(body: Json) -> None:
    for name, (low, high) in _RANGES.items():
        value = body.get(name, low)
        if not isinstance(value, int) or not low <= value <= high:
            raise Refusal(f"Invalid {name}. Must be between {low} and {high}.")
    for name, choices in _CHOICES.items():
        if body.get(name, choices[0]) not in choices:
            raise Refusal(f"Invalid {name}. Must be one of: {', '.join(choices)}.")
    for name in ("start_date", "end_date"):
        if name in body and not re.fullmatch(r"\d{4}-\d\d-\d\d", str(body[name])):
            raise Refusal(f"Invalid {name}. Must be in the format YYYY-MM-DD.")


async def _obey(words: dict[str, str], gates: Gates) -> int | None:
    """Act on the scripting words, and give the page size that they ask for."""
    if "gate" in words:
        await gates.wait(words["gate"])
    if "sleep" in words:
        await asyncio.sleep(float(words["sleep"]))
    if "fail" in words:
        status = int(words["fail"])
        raise Refusal(_FAILURES.get(status, "The request could not be completed."), status)
    return int(words["size"]) if "size" in words else None


def _required(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Refusal(f"{name} is missing.")
    return value


def _content(subject: str, size: int | None) -> str:
    if size is None:
        return f"This is the simulated text of a page: {subject}"
    first, last = "FIRST-FACT. ", " LAST-FACT"
    room = max(size - len(first) - len(last), 0)
    return first + (_FILLER * (room // len(_FILLER) + 1))[:room] + last


def _page(url: str, content: str | None, body: Json) -> Json:
    page = {"url": url, "raw_content": content}
    if body.get("include_favicon"):
        page["favicon"] = "https://example.com/favicon.ico"
    return page


def _images(body: Json) -> list[Any]:
    urls = [f"https://example.com/image-{n}.png" for n in (1, 2) if body.get("include_images")]
    if body.get("include_image_descriptions"):
        return [{"url": url, "description": "A simulated image."} for url in urls]
    return urls


def _search(body: Json, size: int | None) -> Json:
    query = _required(body.get("query"), "Query")
    if len(query) > 400:
        raise Refusal("Query is too long. Max query length is 400 characters.")
    content = _content(query, size) if size or body.get("include_raw_content") else None
    results = [
        {
            "title": f"Result {rank} for {query}",
            "content": f"Simulated result {rank} about {query}",
            "score": round(0.95 - rank * 0.04, 2),
            **_page(f"https://example.com/result-{rank}", content, body),
        }
        for rank in range(1, body.get("max_results", 5) + 1)
    ]
    return {
        "query": query,
        "answer": f"A simulated answer about {query}" if body.get("include_answer") else None,
        "follow_up_questions": None,
        "images": _images(body),
        "results": results,
    }


def _extract(body: Json, size: int | None) -> Json:
    given = body.get("urls")
    urls = [_required(url, "URL") for url in (given if isinstance(given, list) else [given])]
    if not 1 <= len(urls) <= 20:
        raise Refusal("Between 1 and 20 URLs are allowed.")
    failed = [url for url in urls if "unreachable" in url]
    return {
        "results": [
            {**_page(url, _content(url, size), body), "images": _images(body)}
            for url in urls
            if url not in failed
        ],
        "failed_results": [{"url": url, "error": "Failed to fetch url"} for url in failed],
    }


def _crawl(body: Json, size: int | None) -> Json:
    base = _required(body.get("url"), "URL")
    urls = [base, *(f"{base.rstrip('/')}/page-{n}" for n in (1, 2))][: body.get("limit", 50)]
    return {"base_url": base, "results": [_page(url, _content(url, size), body) for url in urls]}


PATHS = {"/search": _search, "/extract": _extract, "/crawl": _crawl}
