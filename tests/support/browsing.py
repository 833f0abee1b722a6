"""Chromium and Firefox, and a dashboard's process for them to visit."""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from samples import finished, thawtune_process, wait_for
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By


class _Browser:
    """Each has `problems()`, which returns the errors that its pages have had since the last call."""

    def _make_downloads_folder(self):
        self._downloads = tempfile.TemporaryDirectory()
        return self._downloads.name

    def quit(self):
        super().quit()
        self._downloads.cleanup()

    def visit(self, address):
        self.get("about:blank")  # or a change of the part after # would load nothing
        self.problems()
        self.get(address)

    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """Return what an expression gives for each `node` that the selector finds."""
        script = f"return [...document.querySelectorAll(arguments[0])].map(node => {expression})"
        return self.execute_script(script, selector)

    def texts(self, selector):
        return self.each(selector, "node.textContent")

    def shows(self, selector, words, process=None):
        wait_for(lambda: words in " ".join(self.texts(selector)), process, seconds=90)

    def scroll_to(self, selector):
        self.execute_script("arguments[0].scrollIntoView({block: 'center'})", element := self.one(selector))
        return element

    def press(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def type_over(self, selector, *keys):
        self.one(selector).send_keys(Keys.CONTROL, "a")
        self.press(*keys)

    def picture_widths(self, selector):
        """Return the width of each picture's file. It is 0 for one that could not be loaded."""
        wait_for(lambda: all(self.each(selector, "node.complete")), seconds=30)
        return self.each(selector, "node.naturalWidth")

    def traces(self, chart):
        return self.execute_script("return document.getElementById(arguments[0]).data", chart)

    def ranges(self, chart):
        """Return the two axes' ranges."""
        script = "const {xaxis, yaxis} = document.getElementById(arguments[0]).layout"
        return self.execute_script(f"{script}; return [xaxis.range, yaxis.range]", chart)

    def downloaded(self, name, to):
        """Wait for a download, and move it into the folder `to`."""
        folder = Path(self._downloads.name)
        wait_for(lambda: os.listdir(folder) == [name] and (folder / name).stat().st_size, seconds=30)
        return Path(shutil.move(folder / name, Path(to, name)))


class Chromium(_Browser, webdriver.Chrome):
    driver_program = "chromedriver"

    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium") or ""
        flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
        flags += ["disable-background-networking", "disable-component-update", "disable-dev-shm-usage"]
        flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "window-size=1400,1000"]
        # Without a screen it would report no mouse.
        flags += ["blink-settings=primaryPointerType=4,availablePointerTypes=4"]
        for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(f"--{flag}")
        options.add_experimental_option(
            "prefs", {"download.default_directory": self._make_downloads_folder()}
        )
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        super().__init__(options, webdriver.ChromeService(shutil.which(self.driver_program)))

    def problems(self):
        return [entry["message"] for entry in self.get_log("browser")]

    @contextlib.contextmanager
    def with_screen(self, width, height):
        """A narrow one is a phone's."""
        is_phone = width < 600
        screen = {"width": width, "height": height, "deviceScaleFactor": 1 + is_phone, "mobile": is_phone}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone})
        try:
            yield
        finally:
            self.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
            self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


class Firefox(_Browser, webdriver.Firefox):
    driver_program = "geckodriver"
    _REPORT_VIOLATIONS = """() => addEventListener("securitypolicyviolation", (event) =>
        console.error(`The page's policy refused ${event.blockedURI}`))"""

    def __init__(self):
        options = webdriver.FirefoxOptions()
        options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox") or ""
        options.enable_bidi = True
        for flag in ("-headless", "--width=1400", "--height=1000"):
            options.add_argument(flag)
        preferences = {
            "network.dns.disabled": True,  # so it finds no host but 127.0.0.1
            "browser.download.folderList": 2,
            "browser.download.dir": self._make_downloads_folder(),
            "browser.download.alwaysOpenPanel": False,
            # Without a screen it would report no mouse.
            "ui.primaryPointerCapabilities": 6,
            "ui.allPointerCapabilities": 6,
        }
        for name, value in preferences.items():
            options.set_preference(name, value)
        super().__init__(options, webdriver.FirefoxService(shutil.which(self.driver_program)))
        self._problems = []
        self.script.add_javascript_error_handler(self._problems.append)
        self.script.add_console_message_handler(self._problems.append)
        self.script.pin(self._REPORT_VIOLATIONS)

    def problems(self):
        self.execute_async_script("setTimeout(arguments[0], 50)")  # they arrive over another connection
        found = [entry.text for entry in self._problems]
        self._problems.clear()
        return found

    @contextlib.contextmanager
    def with_screen(self, width, height):
        window = self.current_window_handle
        before = self.execute_script("return {width: innerWidth, height: innerHeight}")
        self.browsing_context.set_viewport(context=window, viewport={"width": width, "height": height})
        try:
            yield
        finally:
            self.browsing_context.set_viewport(context=window, viewport=before)


BROWSERS = {"chromium": Chromium, "firefox": Firefox}


@contextlib.contextmanager
def dashboard(folder, *flags):
    """Gives the addresses of the page, TensorBoard and Optuna Dashboard. It must end quietly on Ctrl-C."""
    process, addresses = thawtune_process("dashboard", folder, *flags), []
    try:
        for line in process.stdout:
            addresses += [word for word in line.split() if word.startswith("http://127.0.0.1:")]
            if line.startswith("Press Ctrl-C"):
                break
        yield addresses
    finally:
        process.send_signal(signal.SIGINT)
        output = finished(process)
        assert output == "", output
