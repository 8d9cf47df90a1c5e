"""A real headless Chromium, for the tests of our HTML pages."""

import shutil
from contextlib import contextmanager

from selenium import webdriver


@contextmanager
def open_page(path):
    """Yield a Selenium driver that shows the file. On leaving, fail if the page logged an error or fetched anything."""
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and chromedriver, "install chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # Chromium's sandbox does not start as root. No host name resolves, so the browser stays off the network.
    for flag in ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1280,800"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        driver.get(path.resolve().as_uri())
        yield driver
        assert [entry["message"] for entry in driver.get_log("browser") if entry["level"] == "SEVERE"] == []
        assert driver.execute_script("return performance.getEntriesByType('resource').map(e => e.name)") == []


def overflow(driver, width):
    """By how many pixels the page is wider than a window of this width."""
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        assert driver.execute_script("return innerWidth") == width
        return driver.execute_script(
            "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
        )
    finally:
        driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
