"""Headless Chromium, driven through its DevTools pipe."""

import base64
import json
import os
import select
import shutil

import pytest

from support.waiting import PATIENCE, wait_until

FLAGS = (
    "--remote-debugging-pipe",
    "--no-sandbox",  # It has none for root, and it sees only our own pages.
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser:
    def __init__(self, processes, profile):
        if not (chromium := shutil.which("chromium-headless-shell")):
            pytest.skip("chromium-headless-shell is missing; ./dev test installs it on Debian")
        its_input, self._commands = os.pipe()
        self._answers, its_output = os.pipe()
        self._process = processes.start(
            *("bash", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "-", chromium, *FLAGS),
            f"--user-data-dir={profile}",
            stdin=its_input,
            stdout=its_output,
        )
        os.close(its_input)
        os.close(its_output)
        self._unread = b""
        self._calls = 0
        self.events = []

    def _receive(self):
        while b"\0" not in self._unread:
            ready = select.select([self._answers], [], [], PATIENCE)[0]
            chunk = ready and os.read(self._answers, 1 << 20)
            assert chunk, f"Chromium does not answer:\n{self._process.report()}"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, session=None, **params):
        self._calls += 1
        command = {"id": self._calls, "method": method, "params": params}
        command |= {"sessionId": session} if session else {}
        os.write(self._commands, json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def close(self):
        os.close(self._commands)
        os.close(self._answers)


class Page:
    """One tab."""

    def __init__(self, browser):
        self._browser = browser
        self._target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self._target, flatten=True)
        self._session = attached["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")
        self.resize(1440, 900)

    def _call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def _events(self, method):
        mine = (event for event in self._browser.events if event.get("sessionId") == self._session)
        return [event["params"] for event in mine if event["method"] == method]

    def visit(self, url):
        assert "errorText" not in self._call("Page.navigate", url=url)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self._call("Emulation.setEmulatedMedia", features=features)

    def evaluate(self, expression):
        result = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def texts(self, selector):
        """What can be read in each visible element that matches, with single spaces."""
        visible = f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility())"
        return [
            " ".join(text.split()) for text in self.evaluate(f"{visible}.map(e => e.innerText)")
        ]

    def wait_for(self, selector, *words):
        """Waits until one such element shows all the words, and returns its text."""

        def find():
            return next((t for t in self.texts(selector) if all(w in t for w in words)), None)

        try:
            return wait_until(find, f"{words} in {selector}")
        except TimeoutError as error:
            error.add_note(f"the page shows: {self.texts('body')}\nits faults: {self.faults}")
            raise

    def type(self, selector, text):
        self.evaluate(f"(e => (e.focus(), e.select()))(document.querySelector({selector!r}))")
        self._call("Input.insertText", text=text)

    def click(self, selector):
        """With the mouse, in the middle of the element."""
        box = self.evaluate(
            f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()"
        )
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for event in ("mouseMoved", "mousePressed", "mouseReleased"):
            self._call("Input.dispatchMouseEvent", type=event, button="left", clickCount=1, **at)

    def screenshot(self):
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    @property
    def requested(self):
        return [event["request"]["url"] for event in self._events("Network.requestWillBeSent")]

    @property
    def faults(self):
        """Uncaught exceptions, and breaches of the content security policy."""
        logged = [event["entry"] for event in self._events("Log.entryAdded")]
        errors = [e for e in logged if e["level"] == "error" and e["source"] != "network"]
        return self._events("Runtime.exceptionThrown") + errors

    def close(self):
        self._browser.call("Target.closeTarget", targetId=self._target)
