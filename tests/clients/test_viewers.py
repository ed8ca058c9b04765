"""Swagger UI and ReDoc work in a real browser, with nothing from another origin."""

import json
import re

import pytest
from playwright.sync_api import expect

from artifacts import build_component

KEY = "the-librarians-key"


@pytest.fixture(params=["", "/shelf/v1"], ids=["at the root", "under a prefix"])
def base_url(request, serve, tmp_path):
    """The URL of a running bookshelf."""
    prefix = request.param
    config = tmp_path / "sillo.toml"
    config.write_text(
        f"[apps.bookshelf]\ncomponent = {json.dumps(str(build_component('bookshelf')))}\n"
        f'required = true\nenv = {{ API_KEY = "{KEY}" }}\n'
        + (f'prefix = "{prefix}"\n' if prefix else "")
    )
    return serve("--config", config) + prefix


@pytest.fixture
def page(browser, base_url):
    """A page that must log no error, and request no URL outside the app."""
    urls, errors = [], []
    with browser.new_context() as context:
        context.on("request", lambda request: urls.append(request.url))
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        # A request that the content security policy blocks is reported here.
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        yield page
    assert [url for url in urls if not url.startswith((f"{base_url}/", "blob:", "data:"))] == []
    assert errors == []


def test_swagger_ui_adds_a_book(page, base_url):
    page.goto(f"{base_url}/docs")
    expect(page.get_by_role("heading", name="Bookshelf")).to_be_visible()
    expect(page.locator(".opblock")).to_have_count(4)

    page.get_by_role("button", name="Authorize", exact=True).click()
    dialog = page.locator(".modal-ux")
    dialog.get_by_role("textbox").fill(KEY)
    dialog.locator("button.authorize").click()
    dialog.locator("button.btn-done").click()

    operation = page.locator(".opblock-post")
    operation.get_by_text("Add book").click()
    operation.get_by_role("button", name="Try it out").click()
    operation.locator("textarea").fill('{"title": "Middlemarch"}')
    with page.expect_response(re.compile(f"^{re.escape(base_url)}/books/?$")) as response:
        operation.get_by_role("button", name="Execute").click()
    assert response.value.status == 201
    expect(operation.locator(".live-responses-table")).to_contain_text('"added_by": "librarian"')


def test_redoc_renders_and_searches(page, base_url):
    page.goto(f"{base_url}/redoc")
    expect(page.get_by_role("heading", name="Bookshelf")).to_be_visible()
    expect(page.get_by_role("heading", name="Add book")).to_be_visible()
    expect(page.get_by_text("As printed on the cover.").first).to_be_visible()

    # The search runs in a worker, which the content security policy must allow.
    page.get_by_role("textbox", name="Search").fill("remove")
    expect(page.locator("[data-role='search:results']")).to_contain_text("Remove book")
