"""The chat page, in Chromium."""

import base64
import signal

import pytest
from playwright.sync_api import expect

from tailrace.testing import Call, Fault, Reply, script
from tests.console.browsing import button, ended, say, watched_page
from tests.support.server import events_of, new_id, wait_until

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
MARKDOWN = """## Tides

| Body | Pull |
|---|--:|
| **Moon** | 2.2 |

```python
def tide(): return "high"
```

That is all there is to say.
"""


def words(count):
    return " ".join(f"w{n}" for n in range(count))


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_markdown_is_drawn_while_it_streams_and_can_be_copied(page, sim):
    page.goto("/")
    expect(page.get_by_text("What would you like to know?")).to_be_visible()
    say(page, script(Reply(MARKDOWN, gate=(gate := new_id()), pause_at=len(MARKDOWN.split()) - 2)))
    live = page.locator(".prose.live")
    expect(live.get_by_role("heading", name="Tides")).to_be_visible()
    expect(live.locator("td strong")).to_have_text("Moon")
    expect(live.locator(".hl-k").first).to_have_text("def")
    expect(live.locator("p")).to_have_text("That is all there is")
    sim.release(gate)
    turn = ended(page)
    expect(turn.locator("td").last).to_have_css("text-align", "right")
    button(turn, "Copy code").click()
    wait_until(lambda: clipboard(page) == 'def tide(): return "high"\n')
    button(turn, "Copy the answer").click()
    wait_until(lambda: clipboard(page) == MARKDOWN)


def test_reasoning_and_tool_cards_with_the_chosen_model_and_mode(page, console, sim):
    page.goto("/console")
    page.get_by_label("Model", exact=True).select_option(label="claude-opus-5-6")
    page.get_by_label("Depth of research").select_option("deep")
    search = Call("TavilySearch", query=f"tides gate:{(gate := new_id())}")
    say(page, script(Reply(calls=[search], reasoning="Look it up."), Reply("The Moon.")))
    expect(page.locator(".card .status")).to_have_text("Running")
    page.locator(".card summary").click()
    sim.release(gate)
    turn = ended(page)
    expect(turn.get_by_role("heading", name="Result")).to_be_visible()  # it has stayed open
    page.reload()
    expect(turn.get_by_label("Sources").get_by_role("link")).to_have_count(5)
    turn.get_by_text("Reasoning", exact=True).click()
    expect(turn.locator(".reasoning .prose")).to_have_text("Look it up.", use_inner_text=True)
    assert console.run(turn.get_attribute("data-run"))["model"] == "anthropic:claude-opus-5-6"
    expect(page.get_by_label("Depth of research")).to_have_value("deep")


def test_a_sub_agent_works_in_its_own_panel(page, sim):
    page.goto("/console")
    page.get_by_label("Agent", exact=True).select_option("support")
    page.wait_for_url("**/console?agent=support")
    task = script(
        Reply(calls=[Call("TavilySearch", query="parcels")]),
        Reply("Lost after two weeks.", gate=(gate := new_id()), pause_at=2),
    )
    say(page, script(Reply(calls=[Call("researcher", task=task)]), Reply("It is lost.")))
    steps = page.locator(".sub-agent .steps").first
    expect(steps.locator(".prose")).to_have_text("Lost after", use_inner_text=True)
    expect(steps.locator(".card .status")).to_have_text("Done")
    sim.release(gate)
    expect(ended(page).locator(".answer > .prose")).to_have_text("It is lost.")
    page.reload()
    expect(page.locator(".sub-agent .outcome .prose")).to_have_text("Lost after two weeks.")


def test_a_reload_picks_the_stream_up(page, sim):
    page.goto("/console")
    say(page, script(Reply(tokens=60, gate=(gate := new_id()), pause_at=30), text=gate))
    expect(page.locator(".answer")).to_have_text(words(30))
    with page.expect_request("**/api/runs/*/stream"):
        page.reload()
    expect(page.locator(".answer")).to_have_text(words(30))
    sim.release(gate)
    expect(ended(page).locator(".answer")).to_have_text(words(60))
    assert len(sim.seen(gate)) == 1


def test_it_follows_a_run_of_another_protocol(page, console, sim, thread):
    with console.asking(script(Reply(tokens=9, gate=thread, pause_at=4)), thread) as response:
        next(events := events_of(response))
        page.goto(f"/console?thread={thread}")
        expect(page.locator(".answer")).to_have_text(words(4))
        sim.release(thread)
        list(events)
    expect(ended(page).locator(".answer")).to_have_text(words(9))


@pytest.mark.parametrize("how", ["button", "key"])
def test_stop_keeps_the_text_and_retry_finishes_it(page, sim, how):
    page.goto("/console")
    say(page, script(Reply(tokens=20, gate=(gate := new_id()), pause_at=5)))
    expect(page.locator(".answer")).to_have_text(words(5))
    button(page, "Stop").click() if how == "button" else page.keyboard.press("Escape")
    turn = ended(page, "stopped")
    expect(turn.locator(".answer")).to_have_text(words(5))
    expect(turn.locator(".notice")).to_have_text("The run was stopped.")
    sim.release(gate)
    button(page, "Retry").click()
    expect(ended(page).locator(".answer")).to_have_text(words(20))
    page.reload()
    expect(page.locator(".question")).to_have_count(1)


def test_retry_after_an_error_keeps_finished_tools(page, sim):
    page.goto("/console")
    search = Reply(calls=[Call("TavilySearch", query=(marker := new_id()))])
    say(page, script(search, Reply("Better.", fault=Fault(status=400, times=1))))
    expect(ended(page, "failed").locator(".notice.bad")).to_be_visible()
    button(page, "Retry").click()
    expect(ended(page).locator(".prose")).to_have_text("Better.")
    expect(page.locator(".card")).to_have_count(1)
    assert len(sim.seen(marker, service="tavily")) == 1


def test_retry_replaces_a_finished_answer(page, sim):
    page.goto("/console")
    for number, text in enumerate(["First", marker := new_id()], start=1):
        say(page, text)
        earlier = ended(page, turns=number).get_attribute("data-run")
        button(page, "Retry").click()
        expect(page.locator(".turn").last).not_to_have_attribute("data-run", earlier)
        ended(page, turns=number)
    assert [turn.role for turn in sim.seen(marker)[-1].turns] == ["user", "assistant", "user"]
    page.reload()
    expect(page.locator(".question")).to_have_text(["First", marker])


def test_one_call_is_approved_and_another_denied(page, shop):
    page.goto("/console?agent=support")
    calls = [Call("refund", order_id=order) for order in ("yes-1", "no-2")]
    say(page, script(Reply(calls=calls), Reply("One refund is made.")))
    expect(ended(page, "waiting").locator(".approval")).to_have_count(2)
    page.reload()
    button(page.locator(".approval", has_text="yes-1"), "Approve").click()
    expect(page.locator(".approval")).to_have_count(1)
    button(page.locator(".approval", has_text="no-2"), "Deny").click()
    turn = ended(page)
    expect(turn.locator(".prose")).to_have_text("One refund is made.")
    expect(turn.locator(".card .status")).to_have_text(["Done", "Denied"])
    assert (len(shop.seen("yes-1")), len(shop.seen("no-2"))) == (1, 0)


def test_a_graphs_own_question_is_answered(page):
    page.goto("/console?agent=asker")
    say(page, "Book a trip")
    expect(ended(page, "waiting").locator(".approval")).to_contain_text("Which city?")
    page.get_by_label("Reply").fill("Porto")
    page.keyboard.press("Enter")
    expect(ended(page).locator(".prose")).to_have_text("Off to Porto.")


def give_file(page, event, name, media_type, content):
    page.get_by_label("Message", exact=True).evaluate(
        """(box, [event, name, type, bytes]) => {
          const data = new DataTransfer();
          data.items.add(new File([new Uint8Array(bytes)], name, { type }));
          const options = { bubbles: true, dataTransfer: data, clipboardData: data };
          box.dispatchEvent(new (event === "drop" ? DragEvent : ClipboardEvent)(event, options));
        }""",
        [event, name, media_type, list(content)],
    )


def test_files_are_dropped_pasted_and_picked(page, sim):
    page.goto("/console")
    give_file(page, "drop", "notes.txt", "text/plain", (marker := new_id()).encode())
    give_file(page, "paste", "dot.png", "image/png", PNG)
    with page.expect_file_chooser() as chooser:
        button(page, "Attach files").click()
    chooser.value.set_files({"name": "extra.txt", "mimeType": "text/plain", "buffer": b"extra"})
    button(page, "Remove extra.txt").click()
    expect(page.locator("#attachments .file")).to_have_count(2)
    button(page, "Send").click()
    files = ended(page).locator(".file")
    expect(files).to_have_text(["notes.txt", "dot.png"])
    expect(files.locator("img")).to_have_js_property("naturalWidth", 1)
    assert "image/png" in str(sim.seen(marker)[0].body)


def test_a_refused_message_goes_back_into_the_box(page):
    page.goto("/console")
    give_file(page, "drop", "data.bin", "", bytes(range(256)))
    expect(page.locator("#attachments .file")).to_have_count(1)
    say(page, "What is this?")
    expect(page.get_by_role("alert")).to_contain_text("'data.bin' cannot be attached")
    expect(page.get_by_label("Message", exact=True)).to_have_value("What is this?")
    expect(page.locator(".turn")).to_have_count(0)


def test_a_missing_key_is_asked_for_and_stays_in_the_browser(page, console, sim):
    page.goto("/console")
    page.get_by_label("Model", exact=True).select_option(label="openai/gpt-oss-120b")
    expect(page.get_by_text("The server has no key for Groq.")).to_be_visible()
    say(page, marker := new_id())
    page.get_by_role("dialog").get_by_label("Groq").fill(" gsk-from-the-browser ")
    page.keyboard.press("Enter")
    ended(page)
    page.reload()
    say(page, "Again")
    ended(page, turns=2).get_by_title("Inspect this run").click()
    expect(page.locator(".code")).to_contain_text("X-Groq-Key: $GROQ_API_KEY")
    assert [seen.key for seen in sim.seen(marker)] == ["gsk-from-the-browser"] * 2
    assert console.files_containing("gsk-from-the-browser") == []


def test_a_server_with_no_keys_chats_with_the_first_that_is_entered(browser, serve, sim):
    services = "ANTHROPIC", "OPENAI", "GROQ", "TAVILY"
    server = serve(env={f"{service}_API_KEY": None for service in services})
    with watched_page(browser, server.url) as page:
        page.goto("/")
        say(page, marker := new_id())
        page.get_by_role("dialog").get_by_label("OpenAI").fill("sk-entered")
        button(page.get_by_role("dialog"), "Save").click()
        ended(page)
        expect(page.get_by_text("the agent cannot search the web")).to_be_visible()
    assert [(seen.service, seen.key) for seen in sim.seen(marker)] == [("responses", "sk-entered")]


def test_a_long_answer_is_followed_until_the_reader_scrolls_up(page, sim):
    text = "".join(f"- item {n}\n" for n in range(1500))
    page.goto("/console")
    say(page, script(Reply(text, gate=(gate := new_id()), pause_at=3000)))
    expect(page.locator(".answer").get_by_text("item 999")).to_be_in_viewport()
    page.locator("#scroller").hover()
    page.mouse.wheel(0, -2000)
    expect(button(page, "Go to the latest")).to_be_visible()
    sim.release(gate)
    items = ended(page).locator("ul > li")
    expect(items).to_have_count(1500)
    expect(items.last).not_to_be_in_viewport()
    button(page, "Go to the latest").click()
    expect(items.last).to_be_in_viewport()


def test_any_model_can_be_named(page):
    page.goto("/console")
    page.get_by_label("Model", exact=True).select_option("other")
    page.get_by_label("Provider and name").fill("anthropic:haiku")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Model", exact=True)).to_have_value("anthropic:haiku")
    say(page, "Hello")
    expect(ended(page).locator("footer")).to_contain_text("claude-haiku")


def test_a_conversation_is_found_renamed_exported_and_deleted(page, console):
    console.ask("Something else")
    page.goto("/console")
    say(page, "A rather long question, which at last comes to zebras")
    ended(page)
    listed = page.get_by_label("Conversations", exact=True).get_by_role("link")
    page.keyboard.press("Control+k")
    page.keyboard.type("ZEBRA")
    expect(listed).to_have_count(1)
    button(page, "Rename").click()
    page.get_by_label("Title").fill("Zebras / 斑马")
    page.keyboard.press("Enter")
    expect(listed).to_have_text(["Zebras / 斑马"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    exported = download.value.path().read_text(encoding="utf-8")
    assert exported.startswith("# Zebras / 斑马\n\n## You\n\nA rather long")
    assert "## Assistant" in exported
    button(page, "Delete").click()
    button(page, "Delete for good").click()
    page.wait_for_url("**/console?agent=agent")
    page.get_by_label("Search conversations").fill("zebra")
    expect(page.get_by_text("No conversation has that text.")).to_be_visible()


def test_a_history_that_a_client_brought_keeps_its_order(page, console, thread):
    said = [("user", "One"), ("assistant", "Two"), ("user", script(Reply("Four"), text="Three"))]
    messages = [
        {"id": new_id(), "role": role, "parts": [{"type": "text", "text": text}]}
        for role, text in said
    ]
    console.http.post("/ai-sdk", json={"id": thread, "messages": messages}).raise_for_status()
    page.goto(f"/console?thread={thread}")
    texts = page.locator(".question, .answer")
    expect(texts).to_contain_text(["One", "Two", "Three", "Four"])
    button(page, "Retry").click()
    expect(page.locator(".turn").last).to_have_attribute("data-number", "2")
    page.reload()
    expect(texts).to_contain_text(["One", "Two", "Three", "Four"])


def test_the_answer_goes_on_after_the_server_is_killed(browser, serve, sim):
    server = serve()
    with watched_page(browser, server.url) as page:
        page.goto("/console")
        say(page, script(Reply(tokens=12, gate=(gate := new_id()), pause_at=6)))
        expect(page.locator(".answer")).to_have_text(words(6))
        server.stop(signal.SIGKILL)
        expect(page.get_by_role("alert")).to_contain_text("Reconnecting")
        sim.release(gate)
        server.start()
        expect(ended(page).locator(".answer")).to_have_text(words(12))
        expect(page.get_by_role("alert")).to_be_hidden()


def test_a_phone_has_a_menu_and_a_theme_that_lasts(browser, console):
    with watched_page(browser, console.url, viewport={"width": 375, "height": 700}) as page:
        page.goto("/console")
        say(page, script(Reply(f"{MARKDOWN}\n{'x' * 300}\n\n    {'y' * 300}\n")))
        run = ended(page).get_attribute("data-run")
        chat = page.url
        expect(page.get_by_role("link", name="Usage")).to_be_hidden()
        button(page, "Menu").click()
        button(page, "Switch between light and dark").click()
        for path in chat, "runs", f"runs/{run}", "usage", "agents", "../docs":
            page.goto(path if path == chat else f"/console/{path}")
            expect(page.locator("html")).to_have_css("color-scheme", "dark")
            assert page.locator(".page").evaluate("e => e.scrollWidth <= e.clientWidth"), path


def test_no_text_runs_as_html_and_no_image_is_fetched(page, shop, sim):
    attack = f'"><img src="{shop.url}/lure" onerror="window.hit=1"><script>window.hit=1</script>'
    answer = (
        f"{attack}\n\n![lure]({shop.url}/lure.png) [go](javascript:window.hit=1) "
        f'[back](/console/export)\n\n```"><script>window.hit=1</script>\n{attack}\n```\n\nEnd now'
    )
    calls = [Call("TavilySearch", query=attack), Call("TavilySearch", **{attack: attack})]
    last = Reply(answer, gate=(gate := new_id()), pause_at=len(answer.split()) - 1)

    def check():
        assert page.locator("main img, body script, [onerror], [href^='javascript']").count() == 0
        assert page.evaluate("window.hit") is None
        expect(page.locator("main")).to_contain_text(attack)

    page.goto("/console")
    say(page, script(Reply(calls=calls, reasoning=attack), last, text=attack))
    expect(page.locator(".prose.live")).to_contain_text("End")
    check()
    sim.release(gate)
    turn = ended(page)
    expect(turn.locator(".answer > .prose a")).to_have_text([f"{shop.url}/lure", "Image: lure"])
    for step in page.reload, turn.get_by_title("Inspect this run").click:
        check()
        step()
    expect(page.locator(".timeline")).to_be_visible()
    check()
    page.goto("/console/runs")
    assert page.locator("main img").count() == 0
    assert shop.seen("lure") == []


def test_the_policy_holds_even_if_markup_gets_in(page, shop):
    page.goto("/console")
    page.evaluate(
        """url => {
          document.body.append(document.createRange().createContextualFragment(
            `<script>window.hit = 1</script><img src="${url}/slip"><p style="color: red">`));
          fetch(`${url}/slip`).catch(() => {});
        }""",
        shop.url,
    )
    for rule in "script-src", "img-src", "style-src", "connect-src":
        wait_until(lambda rule=rule: page.evaluate("1") and rule in str(page.faults))
    assert page.evaluate("window.hit") is None
    assert shop.seen("slip") == []
    page.faults.clear()
