"""Runs, usage, agents and the API reference, in Chromium."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from sqlalchemy import create_engine

from tailrace.testing import Call, Fault, Reply, script
from tests.console.browsing import button, ended, say
from tests.console.seeding import MODELS, finished_run, seed
from tests.support.programs import require
from tests.support.server import clean_environment, new_id
from tests.support.tokens import bearer, issue

BROWSER = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def token(console):
    return issue(console)


def add_runs(server, runs):
    engine = create_engine(f"sqlite:///{server.data / 'tailrace.db'}", connect_args={"timeout": 30})
    with engine.begin() as connection:
        seed(connection, runs)
    engine.dispose()


def ask_v3(server, token, text, **fields):
    body = {"user_input": text} | fields
    response = server.http.post("/v3/agent/stream", json=body, headers=bearer(token))
    return response.raise_for_status().headers["X-Run-Id"]


def run_in_shell(line, token):
    require("curl")
    done = subprocess.run(
        ["sh", "-c", f"{line} --silent --fail-with-body --include --noproxy '*'"],
        env=os.environ | {"TAILRACE_TOKEN": token},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout.lower().partition("x-run-id: ")[2].split()[0]


def test_runs_are_filtered(page, console, token):
    ask_v3(console, token, "By Ada", user_id="ada", custom_tags={"plan": "pro"})
    ask_v3(console, token, "By Bo", user_id=7, model_name="anthropic:haiku")
    ask_v3(console, token, script(Reply(fault=Fault(status=400)), text="Broken"), user_id="ada")
    rows = page.locator("tbody a")
    for label, value, titles in [
        ("User", "ada", ["Broken", "By Ada"]),
        ("User", "7", ["By Bo"]),
        ("Tag", "plan=pro", ["By Ada"]),
        ("Status", "failed", ["Broken"]),
        ("Model", "anthropic:claude-haiku-5-5", ["By Bo"]),
        ("Agent", "doubler", []),
    ]:
        page.goto("/console/runs")
        field = page.locator(f"[name={label.lower()}]")
        field.fill(value) if label in ("User", "Tag") else field.select_option(value)
        with page.expect_navigation():
            button(page, "Filter").click()
        expect(rows).to_have_count(len(titles))
        expect(rows).to_contain_text(titles)
    expect(page.get_by_text("No run matches")).to_be_visible()


def test_older_runs_are_on_the_next_page(page, console):
    add_runs(console, (finished_run(f"old-{n}", age=9e6 + n, agent="old") for n in range(53)))
    page.goto("/console/runs?agent=old")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    page.locator("tbody a").first.click()
    expect(page.get_by_text("This run's log has expired")).to_be_visible()


def test_a_runs_timeline_nests_a_sub_agent_and_names_the_error(page):
    task = script(Reply(calls=[Call("TavilySearch", query="x fail:500")]), Reply("Nothing."))
    page.goto("/console?agent=support")
    say(page, script(Reply(calls=[Call("researcher", task=task)]), Reply(fault=Fault(status=401))))
    ended(page, "failed").get_by_title("Inspect this run").click()
    model = f"Model {MODELS[0]}"
    names = page.locator(".timeline summary .clip")
    expect(names).to_have_text(
        [model, "Sub-agent researcher", model, "Tool TavilySearch", model, model]
    )
    expect(page.locator(".timeline .depth-1")).to_have_count(3)
    expect(page.locator(".timeline .failed .clip")).to_have_text(["Tool TavilySearch", model])
    expect(page.locator(".notice.bad")).to_contain_text("refused the API key")
    names.first.click()
    expect(page.locator(".timeline p").first).to_contain_text("first token after")
    expect(page.locator(".figures dd").last).to_contain_text("$0.0")


def test_a_runs_curl_line_sends_the_same_request(page, console, token, sim):
    text = f'It\'s "$(echo {new_id()})" `id` \\ 潮\nand a second line'
    run = ask_v3(console, token, text, user_id="cy", environment_overrides={"KEY": "hush-hush"})
    page.goto(f"/console/runs/{run}")
    assert "hush-hush" not in page.content()
    again = console.run(run_in_shell(page.locator(".code code").text_content(), token))
    assert again["id"] != run
    assert (again["protocol"], again["metadata"]) == ("v3", {"user_id": "cy"})
    assert [turn.text for turn in sim.seen(text[13:49])[-1].turns[::2]] == [text, text]


@pytest.mark.parametrize(("agent", "count"), [("agent", 7), ("support", 6), ("doubler", 2)])
def test_every_snippet_works_and_so_does_its_runs_own(page, console, token, agent, count):
    page.goto(f"/console/agents?agent={agent}")
    tabs = page.get_by_label("Protocol").get_by_role("button")
    expect(tabs).to_have_count(count)
    runs = []
    for tab in tabs.all():
        tab.click()
        runs.append(run_in_shell(page.locator(".snippet:visible code").text_content(), token))
    for run in map(console.ended, runs):
        assert (run["agent"], run["status"]) == (agent, "completed")
        if agent == "agent":
            page.goto(f"/console/runs/{run['id']}")
            again = run_in_shell(page.locator(".code code").text_content(), token)
            assert console.run(again)["protocol"] == run["protocol"]


def test_an_agent_shows_its_tools_and_their_health(page):
    page.goto("/console/agents")
    page.get_by_role("link", name="support").click()
    expect(page.get_by_text("Refund one order.")).to_contain_text("needs approval")
    button(page, "Check now").click()
    expect(page.locator("#health dt", has_text="refund").locator("+ dd")).to_contain_text("OK")
    page.get_by_role("link", name="Chat with it").click()
    expect(page.get_by_label("Agent", exact=True)).to_have_value("support")


def test_usage_has_percentiles_and_does_not_guess_a_price(page, console):
    common = {"agent": "counted", "age": 3 * 86400}
    runs = [finished_run(f"a{n}", took=n / 10, cost=0.01, **common) for n in range(1, 101)]
    runs += [finished_run(f"b{n}", model=MODELS[2], status="failed", **common) for n in range(4)]
    add_runs(console, runs)
    page.goto("/console/usage?agent=counted")
    expect(page.get_by_text("No runs in this period")).to_be_visible()
    page.get_by_label("Period").select_option("7d")
    page.get_by_label("Split by").select_option("model")
    button(page, "Show").click()
    priced, unpriced = (page.locator("tbody tr").nth(n).locator(".number") for n in (0, 1))
    expect(priced).to_have_text(["100", "0", "5 s", "9.5 s", "9.9 s", "1.25 s", "11k", "$1.00"])
    expect(unpriced).to_have_text(["4", "4", "–", "–", "–", "–", "440", "Unknown"])
    expect(page.locator(".figures dd").last).to_contain_text("and 4 at an unknown price")
    expect(page.locator(".chart")).to_have_count(6)
    expect(page.locator(".chart").first.locator(".legend li")).to_have_text(MODELS[::2])


def test_the_reference_has_every_operation(page, console):
    paths = console.http.get("/openapi.json").json()["paths"]
    page.goto("/docs")
    expect(page.locator(".method")).to_have_count(sum(map(len, paths.values())))
    operation = page.locator("details", has=page.get_by_text("/api/runs/{run_id}", exact=True))
    operation.locator("summary").click()
    operation.get_by_role("link", name="RunInfo").click()
    expect(page.locator("#schema-RunInfo").get_by_text("resumed_from")).to_be_visible()


def test_the_root_is_the_console_for_a_browser_only(console):
    assert console.http.get("/").json() == console.http.get("/health").json()
    sent_on = console.http.get("/?agent=support", headers=BROWSER)
    assert sent_on.headers["Location"] == "/console?agent=support"


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/console?agent=nobody", 404),
        ("/console?thread=%00", 404),
        ("/console?agent=doubler", 200),
        ("/console/conversations?search=%00%25&offset=99", 200),
        ("/console/conversations?offset=-1", 400),
        ("/console/runs/%00", 404),
        ("/console/runs?before=nan", 400),
        ("/console/runs?status=odd", 400),
        ("/console/runs?agent=%00&model=%00&tag=%3D&user=%ff", 200),
        ("/console/usage?window=ever", 400),
        ("/console/usage?agent=%00", 200),
        ("/console/files/%00", 404),
        ("/console/static/..%5Cchat.py", 404),
    ],
)
def test_odd_addresses_get_a_page_and_no_failure(console, path, status):
    response = console.http.get(path, headers=BROWSER)
    assert (response.status_code, response.headers["Content-Type"][:9]) == (status, "text/html")
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_rendering_libraries_are_not_loaded_with_the_server(tmp_path):
    program = (
        "import sys, tailrace; tailrace.create_app();"
        "print({'jinja2', 'tailrace.console.markdown'} & sys.modules.keys())"
    )
    loaded = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=clean_environment(), text=True
    )
    assert loaded.strip() == "set()"
