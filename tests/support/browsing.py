"""Chromium, and a dashboard's process for it to visit."""

import contextlib
import os
import shutil
import signal

from samples import finished, thawtune_process, wait_for
from selenium import webdriver
from selenium.webdriver.common.by import By


class Browser(webdriver.Chrome):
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
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        super().__init__(options, webdriver.ChromeService(shutil.which("chromedriver")))

    def visit(self, address):
        self.get("about:blank")  # or a change of the part after # would load nothing
        self.get_log("browser")
        self.get(address)

    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
        return self.execute_script(script, selector)

    def shows(self, selector, words, process=None):
        wait_for(lambda: words in " ".join(self.texts(selector)), process, seconds=90)

    def traces(self, chart):
        return self.execute_script("return document.getElementById(arguments[0]).data", chart)

    @contextlib.contextmanager
    def as_phone(self):
        screen = {"width": 390, "height": 844, "deviceScaleFactor": 2, "mobile": True}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
        try:
            yield
        finally:
            self.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
            self.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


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
        assert finished(process) == ""
