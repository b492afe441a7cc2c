import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.browsing import CONFIG, GRAPHS, launch, watched_page
from tests.support.shop import Shop

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def shop():
    with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
def console(serve_for_module, shop):
    files = {"tailrace.toml": CONFIG, "graphs.py": GRAPHS}
    return serve_for_module(files=files, env={"SHOP_URL": shop.url, "GROQ_API_KEY": None})


# For a module only: Playwright's event loop would keep later async tests from starting theirs.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser, console):
    with watched_page(browser, console.url) as page:
        yield page
