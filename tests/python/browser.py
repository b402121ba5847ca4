"""A page in the system's headless Chromium, driven by Playwright. It can resolve no host."""

import contextlib
import shutil

import pytest

PROGRAM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextlib.contextmanager
def launched():
    sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=PROGRAM, args=FLAGS) as chromium:
        yield Browser(chromium.new_page(viewport={"width": 1280, "height": 900}))


class Browser:
    def __init__(self, tab):
        self.tab, self.errors, self.requests = tab, [], []
        tab.on("pageerror", lambda error: self.errors.append(error))
        tab.on("console", lambda message: self.errors.append(message.text))
        tab.on("request", lambda request: self.requests.append(request.url))

    def open(self, path):
        self.tab.goto("about:blank")
        self.errors, self.requests = [], []
        self.tab.goto(path.as_uri(), timeout=120_000)

    def evaluate(self, expression):
        return self.tab.evaluate(expression)

    def each(self, selector, expression="node.textContent"):
        return self.tab.locator(selector).evaluate_all(f"(nodes) => nodes.map((node) => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector))

    def rows(self, selector):
        """Of the first table there, by its headings."""
        cells = "[...node.rows].map(row => [...row.cells].map(cell => cell.textContent))"
        heads, *rows = self.each(f"{selector} table", cells)[0]
        return [dict(zip(heads, row, strict=True)) for row in rows]

    def press(self, selector, label):
        self.tab.locator(selector).get_by_role("button").get_by_text(label, exact=True).click()

    def complaints(self):
        """Errors since the page was opened, and all that it asked for besides itself."""
        return self.errors + self.requests[1:]
