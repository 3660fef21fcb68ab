"""A real browser, which fails its test on a console error or a request that leaves the page."""

import contextlib
import os
import shutil

import pytest


def program(*names, path=None):
    """The first of these that is installed. CI installs them all, so there it does not skip."""
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"{names[0]} is not installed")


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    path = program("chromium", "google-chrome")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield browser
        browser.close()


@contextlib.contextmanager
def watched_page(browser, home, **settings):
    """Every request must start with `home`. Any other is stopped before it is sent."""
    context, problems = browser.new_context(**settings), []

    def refuse(route):
        problems.append(f"request to {route.request.url}")
        route.abort()

    context.route(lambda url: not url.startswith(home), refuse)
    page = context.new_page()
    page.on("console", lambda m: m.type in ("error", "warning") and problems.append(m.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    try:
        yield page
    finally:
        context.close()
    assert problems == []


def fits(page):
    """Whether the page needs no sideways scrolling."""
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
