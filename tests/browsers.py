"""Headless browsers that stay off the network, and a report as a user sees it in one."""

import os
import shutil
from contextlib import contextmanager
from importlib.util import find_spec

# The names that each browser goes by, and its driver.
BROWSERS = {
    "chromium": (("chromium", "chromium-browser", "google-chrome"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}
DESKTOP, PHONE = (1280, 720), (390, 844)
PATIENCE = 60  # seconds; only a failing test waits this long, even on a loaded machine

CHROMIUM_FLAGS = (
    "--headless",
    "--no-sandbox",  # it cannot start as root, as in a container
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-smooth-scrolling",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-breakpad",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
FIREFOX_PREFERENCES = {
    "general.smoothScroll": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}

# Runs before each page. It notes what goes wrong, and what was last drawn on each canvas.
WATCHER = """() => {
  window.trouble = [];
  addEventListener("error", event => trouble.push(String(event.message)), true);
  addEventListener("unhandledrejection", event => trouble.push(String(event.reason)));
  addEventListener("securitypolicyviolation", event => trouble.push("blocked " + event.blockedURI));
  for (const level of ["log", "info", "warn", "error"]) console[level] = (...words) => trouble.push(words.join(" "));
  const pens = CanvasRenderingContext2D.prototype;
  const watch = (name, note) => {
    const real = pens[name];
    pens[name] = function (...values) { note(this, ...values); return real.apply(this, values); };
  };
  watch("scale", pen => pen.canvas.drawn = {texts: [], strokes: []});
  watch("rect", (pen, left, top, width) => pen.canvas.drawn.area = [left + 2, width - 4]);
  watch("beginPath", pen => pen.points = []);
  for (const name of ["moveTo", "lineTo"]) watch(name, (pen, x, y) => pen.points.push([x, y]));
  watch("stroke", pen => pen.canvas.drawn.strokes.push({points: pen.points, colour: pen.strokeStyle, dashed: pen.getLineDash().length > 0}));
  watch("fillText", (pen, text, x, y) => {
    const width = pen.measureText(text).width, left = x - width * {left: 0, center: 0.5, right: 1}[pen.textAlign];
    pen.canvas.drawn.texts.push({text, left, right: left + width, y, align: pen.textAlign});
  });
}"""


def programs(name):
    """The paths of a browser and its driver. None if one of them, or Selenium, is missing."""
    names, driver = BROWSERS[name]
    paths = next(filter(None, map(shutil.which, names)), None), shutil.which(driver)
    return paths if all(paths) and find_spec("selenium") else None


@contextmanager
def started(name):
    # Selenium Manager would download drivers and report their use.
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    from selenium import webdriver

    browser, driver = programs(name)
    options = webdriver.ChromeOptions() if name == "chromium" else webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = browser, True
    if name == "chromium":
        options.arguments.extend(CHROMIUM_FLAGS)
        session = webdriver.Chrome(options, webdriver.ChromeService(driver))
    else:
        options.add_argument("-headless")
        options.preferences.update(FIREFOX_PREFERENCES)
        session = webdriver.Firefox(options, webdriver.FirefoxService(driver))
    with session:
        yield Page(session)


class Page:
    """Elements are named by CSS selectors. `panel` counts the canvases that the page has made."""

    def __init__(self, driver):
        self.driver, self.run, self.size = driver, driver.execute_script, None

    def watch(self):
        self.driver.script.pin(WATCHER)

    def resize(self, size):
        # A window cannot be as narrow as a phone, but its viewport can.
        if size != self.size:
            viewport = {"width": size[0], "height": size[1]}
            self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)
            self.size = size

    def open(self, path, size=DESKTOP, anchor=""):
        self.driver.get("about:blank")  # or a new anchor would not load the page afresh
        self.resize(size)
        self.driver.get(path.as_uri() + anchor)

    def trouble(self):
        """Errors, console messages and requests."""
        return self.run("return [...window.trouble, ...performance.getEntriesByType('resource').map(one => one.name)]")

    def until(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.driver, PATIENCE, poll_frequency=0.02).until(lambda _: condition())

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector, text=""):
        """The first that holds this text."""
        script = (
            "return [...document.querySelectorAll(arguments[0])].find(one => one.textContent.includes(arguments[1]))"
        )
        return self.run(script, selector, text)

    def each(self, selector, expression):
        return self.run(f"return [...document.querySelectorAll(arguments[0])].map(one => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "one.textContent.trim()")

    def boxes(self, selector):
        return self.each(selector, "one.getBoundingClientRect().toJSON()")

    def view(self):
        return [float(end) for end in self.each(".plots[data-view]", "one.dataset.view")[0].split(",")]

    def drawn(self, panel=0):
        return self.run("return [...document.querySelectorAll('canvas')].at(arguments[0]).drawn", panel)

    def written(self, align, panel=0):
        """Values are aligned right, steps in the center, and the labels of marks left."""
        return [one for one in self.drawn(panel)["texts"] if one["align"] == align]

    def curves(self, panel=0):
        """Each stroke, with the step that each of its points is drawn at, and their heights in pixels."""
        drawn, (first, last) = self.drawn(panel), self.view()
        left, width = drawn["area"]
        return [
            {
                "steps": [first + (x - left) / width * (last - first) for x, _ in stroke["points"]],
                "heights": [-y for _, y in stroke["points"]],
                **stroke,
            }
            for stroke in drawn["strokes"]
        ]

    def spot(self, step, y=100):
        """Where a step of the first plot is in the viewport, once that is scrolled to."""
        self.run("document.querySelector('canvas').scrollIntoView({block: 'nearest'})")
        box, (left, width), (first, last) = self.boxes("canvas")[0], self.drawn()["area"], self.view()
        return box["x"] + left + (step - first) / (last - first) * width, box["y"] + y

    def point(self, *spots, press=False, kind="mouse"):
        """Moves through the spots. With `press`, one spot is a click or a tap, and two are a drag."""
        first, *rest = ({"type": "pointerMove", "duration": 0, "x": round(x), "y": round(y)} for x, y in spots)
        down, up = ([{"type": name, "button": 0}] * press for name in ("pointerDown", "pointerUp"))
        pointer = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}}
        self.driver.execute("actions", {"actions": [pointer | {"actions": [first, *down, *rest, *up]}]})
        self.settle()

    def press(self, *keys):
        """Characters, or names such as TAB."""
        from selenium.webdriver import ActionChains, Keys

        ActionChains(self.driver).send_keys(*(getattr(Keys, key, key) for key in keys)).perform()
        self.settle()

    def click(self, selector, text=""):
        target = self.one(selector, text)
        self.run("arguments[0].scrollIntoView({block: 'center'})", target)
        target.click()
        self.settle()

    def settle(self):
        """Waits until input has been handled and its frame drawn."""
        self.driver.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
