"""A real browser submits every HTML form control, filled or blank, in each encoding."""

import json

import pytest

from artifacts import build_component

UUID = "67e55044-10b1-426f-9247-bb680e5fe0c8"
# For each control that takes text: what the user enters, and what the handler receives.
ENTRIES = {
    "text": ("a+b & ü = 100%", "a+b & ü = 100%"),
    "search": ("🦀", "🦀"),
    "password": (" secret ", " secret "),
    "tel": ("+49 030", "+49 030"),
    "email": ("ada@example.test", "ada@example.test"),
    "emails": ("a@example.test, b@example.test", ["a@example.test", "b@example.test"]),
    "url": ("https://example.test/?a=b&c", "https://example.test/?a=b&c"),
    "textarea": ("one\ntwo", "one\r\ntwo"),
    "number": ("1e3", 1000),
    "float": ("-.5", -0.5),
    "price": ("19.90", "19.90"),
    "range": ("7", 7),
    "date": ("2024-02-29", "2024-02-29"),
    "time": ("09:30", "09:30:00"),
    "local": ("2024-02-29T09:30", "2024-02-29T09:30:00"),
    "month": ("2024-02", "2024-02-01"),
    "week": ("2025-W01", "2024-12-30"),
    "color": ("#ff8800", "#ff8800"),
}
UNTOUCHED = {
    **dict.fromkeys([*ENTRIES, "hidden", "radio", "select", "instant", "file", "submit", "image"]),
    **{name: [] for name in ["emails", "checkboxes", "multiple", "files"]},
    "text": "",
    "checkbox": False,
    "paired": False,
    # These two controls have no blank state.
    "range": 50,
    "color": "#000000",
}


@pytest.fixture
def page(browser, serve):
    """The form's page, which has started a session."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{serve(build_component('forms'))}/page")
        yield page


@pytest.fixture(params=["query", "application/x-www-form-urlencoded", "multipart/form-data"])
def form_page(request, page):
    """The form's page, set to submit in one encoding."""
    form = page.locator("form")
    if request.param == "query":
        form.evaluate(
            "form => { form.method = 'get'; form.action = '/controls/query';"
            " form.csrf_token.remove(); }"
        )
    else:
        form.evaluate("(form, encoding) => { form.enctype = encoding; }", request.param)
    return page


def submit_form(page, button="submit", **click_options):
    """Clicks the control named `button`, and returns the model that the handler received."""
    with page.expect_response("**/controls/*") as pending:
        page.locator(f"[name={button}]").click(**click_options)
    assert pending.value.status == 200, pending.value.text()
    return json.loads(pending.value.body())


def test_untouched_controls_are_none_false_or_empty(form_page):
    assert submit_form(form_page) == {**UNTOUCHED, "submit": "save"}


def test_filled_controls_have_their_natural_types(form_page):
    for name, (entered, _) in ENTRIES.items():
        form_page.locator(f"[name={name}]").fill(entered)
    form_page.locator("[name=hidden]").evaluate("(input, uuid) => { input.value = uuid; }", UUID)
    for checkbox in form_page.get_by_role("checkbox").all():
        checkbox.check()
    form_page.locator("[name=radio][value=large]").check()
    form_page.locator("[name=select]").select_option("small")
    form_page.locator("[name=multiple]").select_option(["small", "large"])

    assert submit_form(form_page, "image", position={"x": 3, "y": 4}) == {
        **UNTOUCHED,
        **{name: expected for name, (_, expected) in ENTRIES.items()},
        "hidden": UUID,
        "checkbox": True,
        "paired": True,
        "checkboxes": [1, 2],
        "radio": "large",
        "select": "small",
        "multiple": ["small", "large"],
        # The click's position within the image is rounded.
        "image": pytest.approx({"x": 3, "y": 4}, abs=1),
    }


def test_files_keep_their_names_types_and_bytes(page):
    files = [
        {"name": 'ä "b" 100%; c\\.odt', "mimeType": "application/x-test", "buffer": b"\xff\r\n--"},
        {"name": "empty.txt", "mimeType": "text/plain", "buffer": b""},
    ]
    page.locator("form").evaluate("form => { form.enctype = 'multipart/form-data'; }")
    page.locator("[name=file]").set_input_files(files[0])
    page.locator("[name=files]").set_input_files(files)

    received = submit_form(page)
    expected = [
        {"file_name": file["name"], "content_type": file["mimeType"], "bytes": [*file["buffer"]]}
        for file in files
    ]
    assert (received["file"], received["files"]) == (expected[0], expected)
