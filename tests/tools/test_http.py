import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.config.template import Template
from tailrace.errors import ToolError
from tailrace.testing import Call
from tailrace.tools.filling import Values
from tests.support.agents import Driver
from tests.support.server import new_id
from tests.support.shop import Shop

KEY = "stored/key+{{REGION}}"
CONFIG = """
[agents.agent]
tools = ["order", "note", "search", "ticket", "erase", "slow", "mine", "hook"]
environment = { BASE = "${SHOP}", REGION = "eu", SHOP_KEY = "${SHOP_KEY}" }

[tools.order]
type = "http"
url = "{{BASE}}/{{REGION}}/orders/{id}?key={{SHOP_KEY}}"
headers = { Authorization = "Bearer {{SHOP_KEY}}", X-Region = "{{REGION}}" }
parameters = { id = "string" }

[tools.note]
type = "http"
method = "post"
url = "${SHOP}/notes/{id}"
parameters = { id = "integer", text = "string", tags = "array" }

[tools.search]
type = "http"
url = "${SHOP}/search?tenant=ours"
headers = { X-Hint = "{hint}" }
parameters = { type = "object", properties = { hint = {} }, additionalProperties = true }

[tools.ticket]
type = "http"
method = "PUT"
url = "${SHOP}/tickets"
body = { fields = { title = "[{{REGION}}] {title}", size = "{size}", due = "{due}" }, open = true }
parameters = { type = "object", properties = { title = {}, size = {}, due = {} } }

[tools.erase]
type = "http"
method = "DELETE"
url = "${SHOP}/drop/{id}"
parameters = { id = "string" }

[tools.slow]
type = "http"
method = "POST"
url = "${SHOP}/hold"
timeout_seconds = 0.2

[tools.mine]
type = "http"
url = "${SHOP}/users/{{USER}}"

[tools.hook]
type = "http"
url = "${HOOK}"
"""


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
def driver(serve_for_module, sim, shop):
    env = {"SHOP": shop.url, "SHOP_KEY": KEY, "HOOK": f"{shop.url}/hooks/T0/B0"}
    return Driver(serve_for_module(env=env, files={"tailrace.toml": CONFIG}), sim)


@pytest.fixture
def sent(driver, shop):
    """The request that a call makes."""

    def sent(call, **overrides):
        before = len(shop.requests)
        driver.results(call, environment_overrides=overrides)
        (request,) = shop.requests[before:]
        return request

    return sent


def test_values_are_escaped_for_where_they_land_and_never_expanded(sent):
    request = sent(Call("order", id="a/b?c#{{SHOP_KEY}} é"), REGION="{id}&${SHOP_KEY}")
    assert request["path"] == (
        "/%7Bid%7D%26%24%7BSHOP_KEY%7D/orders/a%2Fb%3Fc%23%7B%7BSHOP_KEY%7D%7D%20%C3%A9"
        "?key=stored%2Fkey%2B%7B%7BREGION%7D%7D"
    )
    assert request["headers"]["Authorization"] == f"Bearer {KEY}"
    assert request["headers"]["X-Region"] == "{id}&${SHOP_KEY}"


def test_other_arguments_are_the_body_of_a_post_and_undeclared_ones_are_dropped(sent):
    request = sent(Call("note", id=7, text='"hi"', tags=["a"], admin=True))
    assert (request["path"], request["body"]) == ("/notes/7", {"text": '"hi"', "tags": ["a"]})
    assert request["headers"]["Content-Type"] == "application/json"


def test_other_arguments_are_the_query_of_a_get_and_cannot_replace_the_operators(sent):
    request = sent(Call("search", q="a&b=c", tag=[1, True], tenant="theirs", hint=None))
    assert request["path"] == "/search?tenant=ours&q=a%26b%3Dc&tag=1&tag=true"
    assert not {"X-Hint", "Cookie"} & request["headers"].keys()


def test_a_body_template_keeps_types_and_leaves_out_what_was_not_given(sent):
    request = sent(Call("ticket", title='x", "open": false', size=3))
    fields = {"title": '[eu] x", "open": false', "size": 3}
    assert request["body"] == {"fields": fields, "open": True}


@pytest.mark.parametrize(
    ("call", "overrides", "told"),
    [
        (Call("order", id=".."), {}, "may not be `.` or `..`"),
        (Call("order", id="../../admin"), {}, "may not be `.` or `..`"),
        (Call("order", id=""), {}, "may not be empty"),
        (Call("order", id="1"), {"REGION": ".."}, "may not be `.` or `..`"),
        (Call("order", id="1"), {"SHOP_KEY": "a\r\nX-Admin: 1"}, "must be one line"),
        (Call("search", hint="a\nX-Admin: 1"), {}, "must be one line"),
        (Call("order"), {}, "'id' is a required property"),
        (Call("note", id="7", text="", tags=[]), {}, "at `id`: '7' is not of type 'integer'"),
        (Call("mine"), {}, "{{USER}} has no value"),
    ],
)
def test_a_bad_value_sends_nothing_and_the_model_hears_why(driver, shop, call, overrides, told):
    before = len(shop.requests)
    assert told in driver.results(call, environment_overrides=overrides)[0]
    assert shop.requests[before:] == []


def test_an_override_cannot_change_the_host(driver):
    with Shop() as other:
        (told,) = driver.results(Call("order", id="1"), environment_overrides={"BASE": other.url})
    assert "a request cannot override it" in told
    assert other.requests == []


def test_overrides_stay_with_their_request(driver, shop):
    def ask(user):
        driver.results(Call("order", id=user), environment_overrides={"SHOP_KEY": f"key-of-{user}"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, users := [new_id() for _ in range(8)]))
    for user in users:
        (request,) = shop.seen(user)
        assert request["headers"]["Authorization"] == f"Bearer key-of-{user}"


@pytest.mark.parametrize("order", ["fine", "broken"])
def test_a_secret_that_the_service_repeats_is_never_shown_or_stored(driver, order):
    override = f'"{(core := new_id())}" é/'
    for overrides in {}, {"SHOP_KEY": override}:
        (told,) = driver.results(Call("order", id=order), environment_overrides=overrides)
        assert '"Authorization": "Bearer [redacted]"' in told
        assert f"/eu/orders/{order}?key=[redacted]" in told
    assert driver.server.files_containing(core) == driver.server.files_containing(KEY) == []


def test_a_webhooks_path_is_a_secret(driver):
    assert json.loads(driver.results(Call("hook"))[0])["path"] == "[redacted]"


def test_failures_are_results_and_a_side_effect_is_not_sent_again(driver, shop):
    calls = Call("order", id="moved"), Call("order", id="huge"), Call("slow"), Call("erase", id="9")
    moved, huge, slow, dropped = driver.results(*calls)
    assert moved == "The service answered 302. Redirects are not followed."
    assert len(huge) < 201_000
    assert huge.endswith("is cut.]")
    assert "did not answer within 0.2 s. The call may or may not have taken effect" in slow
    assert "may or may not have taken effect" in dropped
    assert (len(shop.seen("/drop/9")), shop.seen("/elsewhere")) == (1, [])


@given(*[st.text(st.sampled_from("./\\?#&=@:%2eE{}$; \n\0é"), max_size=8)] * 2)
def test_no_value_changes_the_shape_of_a_url(override, argument):
    template = Template.parse("https://shop.example/a/{{V}}/{x}?q={x}&v={{V}}", {})
    try:
        url = urlsplit(Values({}, {"V": override}, {"x": argument}).url(template))
    except ToolError:
        assert "." in override + argument or not (override and argument)
        return
    assert (url.netloc, url.fragment) == ("shop.example", "")
    assert [unquote(part) for part in url.path.split("/")] == ["", "a", override, argument]
    assert ".." not in unquote(url.path).split("/")
    assert parse_qs(url.query) == {"q": [argument], "v": [override]}
