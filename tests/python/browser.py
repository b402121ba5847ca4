"""Headless Chromium, driven through its DevTools pipe. It can resolve no host."""

import fcntl
import json
import os
import select
import shutil
import subprocess

PROGRAM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # the sandbox refuses to run as root
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,900",
]
NO_DESKTOP = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}


class Browser:
    def __init__(self, profile):
        its_input, self.commands = os.pipe()
        self.replies, its_output = os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (its_input, its_output)]
        start = f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}'  # Chromium's pipe is these two descriptors
        command = ["bash", "-c", start, "bash", PROGRAM, *FLAGS, f"--user-data-dir={profile}"]
        self.process = subprocess.Popen(command, pass_fds=ends, env=os.environ | NO_DESKTOP)
        for end in (its_input, its_output, *ends):
            os.close(end)
        self.unread, self.events, self.session = b"", [], {}
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        os.close(self.commands)  # which ends it
        self.process.wait(timeout=60)
        os.close(self.replies)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.replies], [], [], 120)[0], "Chromium does not answer"
            piece = os.read(self.replies, 1 << 20)
            assert piece, "Chromium has ended"
            self.unread += piece
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        os.write(
            self.commands, json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0"
        )
        while "id" not in (reply := self.receive()):
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def open(self, path):
        self.events = []
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        while not (self.seen("Page.loadEventFired") and loader in str(self.seen("Page.frameNavigated"))):
            self.receive()

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="node.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map((node) => {expression})")

    def text(self, selector):
        return "\n".join(self.each(selector))

    def rows(self, selector):
        """Of the first table there, by its headings."""
        heads, *rows = self.each(f"{selector} table", "[...node.rows].map(r => [...r.cells].map(c => c.textContent))")[
            0
        ]
        return [dict(zip(heads, row, strict=True)) for row in rows]

    def press(self, selector, label):
        assert any(self.each(f"{selector} button", f"node.textContent === {json.dumps(label)} && !node.click()"))

    def enter(self, selector, value, event):
        self.each(selector, f"(node.value = {json.dumps(value)}, node.dispatchEvent(new Event('{event}')))")

    def complaints(self):
        """Errors since the page was opened, and all that it asked for besides itself."""
        return self.seen("Runtime.exceptionThrown", "Log.entryAdded") + self.seen("Network.requestWillBeSent")[1:]
