"""The studio as a process of its own, and a person at its page in Chromium, with real keys and a real pointer."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
LAPTOP = {"width": 1366, "height": 768}
CATCH_UP = """async tracked => {
    const [{store, enqueue, sync, render}, {show}] = [await import('./store.js'), await import('./player.js')];
    await enqueue(() => {});
    while (tracked && store.offer?.waiting) await new Promise(on => setTimeout(on, 20));
    for (await sync(); tracked && store.state.busy; await sync()) await new Promise(on => setTimeout(on, 50));
    await show();
    render();
    return store.state;
}"""
COLOUR_AT = """([x, y]) => {
    const canvas = document.querySelector('#left'), {origin, scale} = canvas.dataset;
    const [left, top] = origin.split(',').map((edge, axis) => (+edge + [x, y][axis] * scale) * devicePixelRatio);
    return [...canvas.getContext('2d').getImageData(left, top, 1, 1).data];
}"""
expect.set_options(timeout=30_000)


@contextmanager
def served(*arguments, port=0, **how):
    """Yields the address and the process."""
    command = [sys.executable, "-m", "pitviper", "studio", *map(str, arguments), "--no-browser", f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **how) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.terminate()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


class Person:
    """Points and boxes are in pixels of the picture. After each act, the person waits until the page has caught up.

    One who is `patient` also waits until tracking has ended, and until the guide has answered a click.
    """

    def __init__(self, page, address):
        self.page, self.faults, self.patient = page, [], True
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith((address, "data:")) or self.faults.append(sent.url))
        page.goto(address)
        self.sees(0)

    def state(self):
        return self.page.evaluate(CATCH_UP, self.patient)

    def drawn(self):
        """The drawn boxes, by target's name and frame."""
        return {(one["name"], key["frame"]): key["box"] for one in self.state()["targets"] for key in one["keyframes"]}

    def sees(self, frame):
        expect(self.page.locator("#left")).to_have_attribute("data-frame", str(frame))

    def reads(self, selector, text):
        expect(self.page.locator(selector)).to_be_visible()
        expect(self.page.locator(selector)).to_contain_text(text)

    def chosen(self):
        return next((field.input_value() for field in self.page.locator(".chosen input").all()), None)

    def presses(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.state()

    def types(self, text):
        """And then Enter."""
        self.page.keyboard.type(text)
        self.presses("Enter")

    def clicks(self, selector, **how):
        self.page.click(selector, **how)
        self.state()

    def taps(self, selector, **how):
        self.page.tap(selector, **how)
        self.state()

    def goes_to(self, frame):
        self.page.click("#frame")
        self.types(str(frame))
        self.sees(frame)

    def names(self, name):
        self.page.click(".chosen input")
        self.presses("Control+a")
        self.types(name)

    def place(self, x, y, side="#left"):
        """Where a point of the picture is in the window."""
        corner, pane = self.page.eval_on_selector(side, "pane => [pane.getBoundingClientRect(), {...pane.dataset}]")
        (left, top), scale = map(float, pane["origin"].split(",")), float(pane["scale"])
        return corner["x"] + left + x * scale, corner["y"] + top + y * scale

    def points_at(self, x, y, side="#left"):
        self.page.mouse.click(*self.place(x, y, side))
        self.state()

    def points_with(self, key, x, y):
        self.page.keyboard.down(key)
        self.points_at(x, y)
        self.page.keyboard.up(key)

    def touches(self, x, y):
        self.page.touchscreen.tap(*self.place(x, y))
        self.state()

    def box(self):
        """As the inspector shows it."""
        return [int(number) for number in self.page.inner_text("#box").split(",")]

    def colour_at(self, x, y):
        """Of a point of the picture, as it is on the screen."""
        self.state()
        return self.page.evaluate(COLOUR_AT, [x, y])

    def drags(self, start, end, side="#left"):
        self.drags_on_screen(self.place(*start, side), self.place(*end, side))

    def drags_on_screen(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()
        self.state()

    def draws(self, x, y, w, h):
        self.drags((x, y), (x + w, y + h))

    def swipes(self, start, end):
        """With one finger."""
        screen = self.page.context.new_cdp_session(self.page)
        start, end = self.place(*start), self.place(*end)
        for kind, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
            screen.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in points]}
            )
        self.state()

    def downloads(self, folder, press=None):
        """What the export dialog offers. Returns its path, and unpacks a zip file."""
        expect(self.page.locator("#outcome a")).to_be_visible()
        with self.page.expect_download() as download:
            (press or self.page.click)("#outcome a")
        download.value.save_as(path := Path(folder) / "downloads" / download.value.suggested_filename)
        if path.suffix != ".zip":
            return path
        shutil.unpack_archive(path, path.parent)
        return path.with_suffix("")

    def exports(self, kind, folder):
        self.clicks("#show-exports")
        self.clicks(f"[data-kind={kind}]")
        path = self.downloads(folder)
        self.presses("Escape")
        return path
