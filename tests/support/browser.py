"""Headless Chromium. A script error, or a request to anywhere but the page's own server, fails the test."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.support import needs

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def opened(url, width=1320, height=900, **options):
    program, problems = needs.program("chromium"), []

    def route(request):
        if urlsplit(request.request.url)[:2] == urlsplit(url)[:2]:
            request.continue_()
        else:
            problems.append(f"asked for {request.request.url}")
            request.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.set_default_timeout(120_000)  # a busy machine is not a fault
        page.route("**/*", route)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "console",
            lambda line: (
                line.type == "error" and "load resource" not in line.text and problems.append(line.text)
            ),
        )
        page.goto(url)
        yield page
        browser.close()
    assert not problems, problems


def coloured_pixels(page):
    """On the map, where only clusters have colour."""
    return page.evaluate("""() => {
        const map = document.getElementById("map");
        const pixels = map.getContext("2d").getImageData(0, 0, map.width, map.height).data;
        let count = 0;
        for (let i = 0; i < pixels.length; i += 4) {
            const rgb = [pixels[i], pixels[i + 1], pixels[i + 2]];
            count += pixels[i + 3] > 200 && Math.max(...rgb) - Math.min(...rgb) > 100;
        }
        return count;
    }""")
