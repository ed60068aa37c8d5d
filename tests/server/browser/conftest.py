import pytest


@pytest.fixture(scope="module")
def browser():
    """For a module, not the session: while Playwright is open, no other event loop can run on this thread."""
    from playwright.sync_api import expect

    from tests.server.browser.chromium import chromium

    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, viewer):
    """A laptop's window on the viewer. Any script error, breach of the page's policy or outside request fails."""
    context = browser.new_context(base_url=viewer.url, viewport={"width": 1280, "height": 800})
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(viewer.url) or faults.append(request.url))
    yield page
    context.close()
    assert faults == []
