"""The chat example works in a real browser."""

from playwright.sync_api import expect

from artifacts import build_component


def join_room(context, origin, name):
    tab = context.new_page()
    tab.goto(origin)
    tab.get_by_label("Name").fill(name)
    tab.get_by_role("button", name="Join").click()
    expect(tab.get_by_text(f"{name} joined")).to_be_visible()
    return tab


def send_message(tab, text):
    tab.get_by_label("Message").fill(text)
    tab.get_by_role("button", name="Send").click()


def test_two_tabs_exchange_messages_and_markup_is_escaped(browser, serve):
    origin, markup = serve(build_component("chat")), "<img src=x onerror=alert(1)> Zoë"
    with browser.new_context() as context:
        ada, grace = join_room(context, origin, "ada"), join_room(context, origin, "grace")
        send_message(ada, markup)
        expect(grace.get_by_role("listitem")).to_have_text(["grace joined", f"ada: {markup}"])
        send_message(grace, "bye")
        expect(grace.get_by_text("grace: bye")).to_be_visible()
        grace.close()
        lines = ["ada joined", "grace joined", f"ada: {markup}", "grace: bye", "grace left"]
        expect(ada.get_by_role("listitem")).to_have_text(lines)


def test_an_event_source_reads_lines_as_they_were_sent(browser, serve):
    with browser.new_context() as context:
        tab = context.new_page()
        tab.goto(serve(build_component("probe")) + "/hello")
        received = tab.evaluate(
            """text => new Promise((resolve) => {
            const source = new EventSource("/events/room");
            source.onopen = () => fetch("/publish/room", { method: "POST", body: text });
            source.onmessage = (event) => resolve(event.data);
        })""",
            " a\r\n\nevent: b\n",
        )
        assert received == " a\n\nevent: b\n"
