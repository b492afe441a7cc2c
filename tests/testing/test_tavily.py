import asyncio

import httpx
import pytest


@pytest.fixture
async def client(sim):
    headers = {"Authorization": "Bearer key"}
    async with httpx.AsyncClient(base_url=sim.url, headers=headers, trust_env=False) as client:
        yield client


async def test_search_gives_what_was_asked_for(client):
    asked = {"query": "tides", "max_results": 3, "include_images": True, "include_favicon": True}
    found = (await client.post("/search", json=asked)).json()
    assert len(found["results"]) == 3
    assert found["images"]
    assert all("tides" in result["content"] and result["favicon"] for result in found["results"])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/search", {"query": "size:5000"}),
        ("/extract", {"urls": ["https://example.com/size:5000"]}),
        ("/crawl", {"url": "https://example.com/size:5000/docs"}),
    ],
)
async def test_pages_can_be_sized(client, path, body):
    page = (await client.post(path, json=body)).json()["results"][0]["raw_content"]
    assert (len(page), page[:10], page[-9:]) == (5000, "FIRST-FACT", "LAST-FACT")


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/search", {}, 400),
        ("/search", {"query": "x" * 401}, 400),
        ("/search", {"query": "x", "max_results": 21}, 400),
        ("/search", {"query": "x", "search_depth": "deep"}, 400),
        ("/search", {"query": "sleep:0.01 fail:432"}, 432),
        ("/extract", {"urls": ["https://example.com"] * 21}, 400),
        ("/crawl", {"url": "https://example.com", "max_depth": 6}, 400),
    ],
)
async def test_refusals(client, path, body, status):
    response = await client.post(path, json=body)
    assert response.status_code == status
    assert response.json()["detail"]["error"]


@pytest.mark.parametrize(("key", "status"), [("good", 200), ("bad", 401), ("limited", 429)])
async def test_usage_checks_the_key(client, key, status):
    response = await client.get("/usage", headers={"Authorization": f"Bearer tvly-{key}"})
    assert response.status_code == status


async def test_a_gate_holds_a_search(sim, client):
    search = asyncio.create_task(client.post("/search", json={"query": "tides gate:g-1"}))
    (seen,) = await asyncio.to_thread(sim.wait_for, lambda: sim.seen("tides", service="tavily"))
    assert seen.ended is None
    sim.release("g-1")
    assert (await search).status_code == 200
