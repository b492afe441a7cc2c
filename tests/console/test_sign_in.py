"""A server that needs tokens, mounted in another application under a prefix."""

import socket
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tailrace.testing import Reply, script
from tests.console.browsing import button, ended, say, watched_page
from tests.support.server import clean_environment, new_id
from tests.support.tokens import bearer, issue

HOST = """
from contextlib import asynccontextmanager
from fastapi import FastAPI
from tailrace import create_app

inner = create_app()

@asynccontextmanager
async def lifespan(_):
    async with inner.router.lifespan_context(inner):
        yield

app = FastAPI(lifespan=lifespan)
app.mount("/tools/ai", inner)
"""


@pytest.fixture(scope="module")
def mounted(sim, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "host.py").write_text(HOST)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/tools/ai/"
        process = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "host:app", "--fd", str(listener.fileno())],
            cwd=folder,
            env=clean_environment() | sim.environment(),
            pass_fds=[listener.fileno()],
        )
    try:
        with httpx.Client(base_url=url, timeout=90) as http:
            http.get("health").raise_for_status()
            yield SimpleNamespace(url=url, http=http, data=folder / "data", environment={})
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def page(browser, mounted):
    with watched_page(browser, mounted.url) as page:
        yield page


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_only_a_trusted_token_signs_in(page, mounted):
    page.goto("console/usage?window=7d")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    sign_in(page, issue(mounted, "shared"))
    expect(page.get_by_role("alert")).to_contain_text("may only run its agent")
    sign_in(page, issue(mounted, "owner"))
    expect(page).to_have_url(f"{mounted.url}console/usage?window=7d")
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Strict", "/tools/ai")
    page.evaluate("localStorage.setItem('tailrace.keys', '{}')")
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0
    page.goto("docs")
    expect(page.get_by_label("Token")).to_be_visible()


def test_everything_stays_under_the_prefix(page, mounted, sim):
    page.goto("")
    sign_in(page, issue(mounted, "owner", owner="prefixed"))
    say(page, script(Reply("Under a prefix.", gate=(gate := new_id()), pause_at=1)))
    expect(page.locator(".answer")).to_have_text("Under")
    page.reload()
    expect(page.locator(".answer")).to_have_text("Under")
    sim.release(gate)
    ended(page).get_by_title("Inspect this run").click()
    expect(page.locator(".code")).to_contain_text(f"{mounted.url}console/messages")
    for section in "Runs", "Usage", "Agents", "API":
        link = page.get_by_label("Sections").get_by_role("link", name=section)
        link.click()
        expect(link).to_have_attribute("aria-current", "page")
        assert page.locator("[href^='/']:not([href^='/tools/ai/'])").count() == 0


def test_an_owner_sees_nothing_of_another_and_an_admin_sees_runs(page, mounted, thread):
    ada, bo = (bearer(issue(mounted, "owner", owner=name)) for name in ("ada", "bo"))
    file = {"type": "file", "url": "data:text/plain;base64,aGk=", "filename": "hi.txt"}
    body = {"thread_id": thread, "content": [{"type": "text", "text": "Ada's secret"}, file]}
    run = mounted.http.post("console/messages", json=body, headers=ada).headers["X-Run-Id"]
    chat = mounted.http.get(f"console?thread={thread}", headers=ada).text
    attachment = chat.partition("/console/files/")[2].partition('"')[0]
    own = [f"?thread={thread}", f"/export?thread={thread}", f"/files/{attachment}"]
    shared = bearer(issue(mounted, "shared"))
    for path in *own, f"/runs/{run}", f"/runs/{run}/stream", f"/runs/{run}/turn":
        replies = [mounted.http.get(f"console{path}", headers=who) for who in (ada, bo, shared, {})]
        assert [reply.status_code for reply in replies] == [200, 404, 403, 401], path
    assert mounted.http.post("console/retry", json=body, headers=bo).status_code == 404
    for path, empty in ("runs?owner=ada", "No run matches"), ("usage?owner=ada", "No runs"):
        assert empty in mounted.http.get(f"console/{path}", headers=bo).text
    assert "secret" not in mounted.http.get("console/conversations", headers=bo).text
    page.goto("console/runs?owner=ada")
    sign_in(page, issue(mounted))
    expect(page.locator("tbody a")).to_have_text(["Ada's secret"])


@pytest.mark.parametrize(
    "wanted", ["//example.com", "https://example.com/console", "/console/../x"]
)
def test_signing_in_leads_only_to_our_pages(mounted, wanted):
    response = httpx.post(
        f"{mounted.url}console/sign-in",
        params={"next": wanted},
        data={"token": issue(mounted)},
        headers={"Sec-Fetch-Site": "same-origin"},
    )
    assert response.headers["Location"] == "/tools/ai/console"


def test_another_site_cannot_sign_a_visitor_in(mounted):
    form, headers = {"token": issue(mounted)}, {"Sec-Fetch-Site": "cross-site"}
    response = mounted.http.post("console/sign-in", data=form, headers=headers)
    assert (response.status_code, response.headers.get("Set-Cookie")) == (403, None)
