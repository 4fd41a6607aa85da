import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(need):
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
        offline.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=offline)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Fails the test on any script error, and on any request that would leave the dashboard's own server."""
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or problems.append(request.url))
    yield page
    page.close()
    assert problems == []
