"""Reading a page as a person does."""

import csv
import io


def visit(page, file):
    """Open a report, and wait until all of it is drawn. It must ask the network for nothing."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_selector("body.drawn", timeout=120_000)
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]


def column(page, number=1):
    return page.locator(f"#classes tbody td:nth-child({number})").all_inner_texts()


def page_width(page):
    return page.evaluate("document.documentElement.scrollWidth")


def tab_to(page, selector, most=300):
    """Reach an element by the Tab key alone."""
    for _ in range(most):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"the keyboard does not reach {selector}")


def saved(page, action):
    """The name and content of the file that an action downloads."""
    with page.expect_download() as download:
        action()
    return download.value.suggested_filename, download.value.path().read_bytes()


def rows_of(data):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"))))
