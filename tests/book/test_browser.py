"""The built book, loaded in Chromium from a server on the loopback interface."""

import re
import threading
from contextlib import closing, contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from playwright.sync_api import sync_playwright

from snutils.report.page import render_page

ROOT = Path(__file__).parents[2]
HTML = ROOT / "_build" / "html"
# From the table of contents, so that a page which was not built fails.
PAGES = re.findall(r"(?:root|file): (\S+)", (ROOT / "_toc.yml").read_text(encoding="utf-8"))

pytestmark = [
    pytest.mark.skipif(not HTML.is_dir(), reason="the book is not built: run `make html`"),
]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def end_headers(self):
        # Chromium then fetches and compiles the scripts that all pages share only once.
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()


@contextmanager
def serve_directory(directory):
    """Serve `directory` over HTTP on a free loopback port, and yield its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def site():
    with serve_directory(HTML) as url:
        yield url


@pytest.fixture(scope="module")
def browser(chromium_options):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(**chromium_options)


def open_tab(browser, site):
    """Return a tab of `browser` at a phone's width, which records errors in loading from `site` in its `errors`.

    It observes requests and does not route them, because routing disables the HTTP cache.
    """
    page = browser.new_page(viewport={"width": 375, "height": 700})
    page.site, page.errors = site, []

    def record_external_request(request):
        if not request.url.startswith((site, "data:", "blob:")):
            page.errors.append(f"external request: {request.url}")

    page.on("request", record_external_request)
    page.on("response", lambda response: response.ok or page.errors.append(f"missing: {response.url}"))
    page.on("pageerror", lambda error: page.errors.append(f"script error: {error}"))
    return page


def load_page(page, name):
    """Load the book's page `name` in the tab `page`, and wait until its maths is typeset."""
    page.errors.clear()
    page.goto(f"{page.site}{name}.html")
    page.evaluate("async () => { await window.MathJax?.startup?.promise; await document.fonts.ready; }")
    return page


def evaluate_on_elements(page, selector, function):
    """Return the result of the JavaScript `function` for the array of elements of `page` that match `selector`.

    The browser's native selector engine is much faster than Playwright's on pages with much typeset maths.
    """
    return page.evaluate(f"selector => ({function})([...document.querySelectorAll(selector)])", selector)


def find_loading_errors(page):
    # Jupyter Book writes the constants of Thebe, which this book does not use, twice into each page.
    errors = [error for error in page.errors if "'THEBE_JS_URL' has already been declared" not in error]
    title_count = evaluate_on_elements(page, "article h1", "all => all.length")
    if title_count != 1:
        errors.append(f"{title_count} titles, expected 1")
    return errors


def find_unrendered_maths(page):
    # MathJax shows an undefined command in red, and reports no error.
    error_selector = "article .math:not(:has(mjx-container)), mjx-merror, mjx-mtext[style*='red']"
    prose = evaluate_on_elements(
        page,
        "article :not(pre, pre *, code, code *, .math, .math *, script, style)",
        "all => all.flatMap(e => [...e.childNodes]).filter(n => n.nodeType == 3).map(n => n.textContent)",
    )
    sources = evaluate_on_elements(
        page, error_selector, "all => all.map(e => (e.closest('.math') ?? e).textContent)"
    )
    return sources + [text for text in prose if "$" in text or "\\" in text]


def find_invalid_images(page):
    images = evaluate_on_elements(page, "article img", "all => all.map(i => [i.src, i.naturalWidth, i.alt])")
    # Without alt text Sphinx uses the file's name.
    return [source for source, width, alt in images if not width or " " not in alt]


def find_page_overflow(page):
    width = page.evaluate("document.documentElement.scrollWidth")
    return [f"{width} pixels wide"] if width > page.viewport_size["width"] else []


def find_clipped_elements(page):
    """Return the text of the table cells and equations in `page` that need horizontal scrolling."""
    return evaluate_on_elements(
        page,
        "main td, main div.math mjx-math",
        """all => all.filter(e => {
            const frame = e.closest("div.math, .cell_output, .output_html, article").getBoundingClientRect();
            const box = e.getBoundingClientRect();
            return box.width && (box.left < frame.left - 1 || box.right > Math.min(frame.right, innerWidth) + 1);
        }).map(e => (e.closest("mjx-container") ?? e).textContent)""",
    )


@cache
def read_ids(path):
    return set(re.findall(r'id="([^"]*)"', path.read_text(encoding="utf-8")))


def find_broken_links(page):
    def has_target(link):
        target = HTML / unquote(link.path).lstrip("/")
        return target.is_file() and (not link.fragment or unquote(link.fragment) in read_ids(target))

    links = set(evaluate_on_elements(page, "a[href]", "all => all.map(a => a.href)"))
    return [link for link in links if link.startswith(page.site) and not has_target(urlsplit(link))]


@pytest.fixture(scope="module")
def tab(browser, site):
    with closing(open_tab(browser, site)) as page:
        yield page


@pytest.fixture(scope="module", params=PAGES)
def page(request, tab):
    return load_page(tab, request.param)


@pytest.mark.parametrize(
    "check",
    [
        find_loading_errors,
        find_unrendered_maths,
        find_invalid_images,
        find_page_overflow,
        find_clipped_elements,
        find_broken_links,
    ],
)
def test_page_passes_check(page, check):
    assert check(page) == []


# For each fault: the check that must detect it, its HTML, and a pattern that matches only that finding.
INJECTED_FAULTS = {
    "external": (
        find_loading_errors,
        '<script src="EXTERNAL_URL/external.js"></script>',
        "external request: .*external.js",
    ),
    "missing": (find_loading_errors, '<script src="absent.js"></script>', "missing: .*absent.js"),
    "script": (find_loading_errors, "<script>undefined_name</script>", "script error: .*undefined_name"),
    "dollars": (find_unrendered_maths, "<ul><li>$x^2$</li></ul>", r"\$x\^2\$"),
    "command": (find_unrendered_maths, r'<span class="math">\(\nosuchcommand\)</span>', "nosuchcommand"),
    "image": (find_invalid_images, '<img src="absent.png" alt="A figure">', "absent.png"),
    "wide": (find_page_overflow, f'<p style="white-space: nowrap">{"wide " * 400}</p>', r"\d{5} pixels wide"),
    "table": (find_clipped_elements, f"<table><tr>{'<td>column</td>' * 20}</tr></table>", "^column$"),
    "equation": (find_clipped_elements, rf'<div class="math">\[{"x + " * 40} x\]</div>', r"(x\+){40}"),
    "anchor": (find_broken_links, '<a href="#absent">link</a>', "#absent$"),
}


@pytest.fixture(scope="module")
def faulty_page(browser, site, tmp_path_factory):
    """The first page with all of `INJECTED_FAULTS` at the end of its article."""
    # A second loopback server acts as an external host.
    directory = tmp_path_factory.mktemp("external")
    (directory / "external.js").touch()
    with serve_directory(directory) as external_url, closing(open_tab(browser, site)) as page:
        injected_html = "".join(html for _, html, _ in INJECTED_FAULTS.values()).replace(
            "EXTERNAL_URL/", external_url
        )
        text = (HTML / f"{PAGES[0]}.html").read_text(encoding="utf-8")
        body = text.replace("</article>", injected_html + "</article>")
        page.route(f"{site}{PAGES[0]}.html", lambda route: route.fulfill(body=body, content_type="text/html"))
        yield load_page(page, PAGES[0])


@pytest.mark.parametrize("fault", INJECTED_FAULTS)
def test_injected_fault_is_detected(faulty_page, fault):
    check, _, pattern = INJECTED_FAULTS[fault]
    findings = check(faulty_page)
    assert any(re.search(pattern, finding) for finding in findings), findings


@pytest.mark.parametrize("width", [375, 1280])
def test_report_shows_every_column(browser, width):
    notebook = nbformat.read(ROOT / "notebooks" / "report.ipynb", as_version=4)
    with closing(browser.new_page(viewport={"width": width, "height": 700})) as page:
        page.set_content(render_page(notebook, "Report"))
        assert page.locator("td").count() > 100
        assert find_clipped_elements(page) == find_page_overflow(page) == []


@pytest.mark.parametrize("query", ["chi squared", "chi2"])
def test_search_finds_chapters(browser, site, query):
    with closing(browser.new_page()) as page:
        page.goto(f"{site}search.html?q={query}")
        for chapter in ("02_chi2_fit", "05_consistency_test", "06_chi2_against_bhm"):
            page.locator(f"#search-results a[href*='{chapter}']").first.wait_for()


@pytest.mark.parametrize("is_served", [False, True], ids=["from a file", "from a server"])
def test_download_button_saves_notebook(browser, site, is_served):
    url = site if is_served else f"{HTML.as_uri()}/"
    with closing(browser.new_page()) as page:
        page.goto(f"{url}notebooks/01_data.html")
        page.locator(".dropdown-download-buttons button").first.click()
        with page.expect_download(timeout=10_000) as download:
            page.locator(".btn-download-source-button").click()
        assert download.value.suggested_filename == "01_data.ipynb"
        assert nbformat.read(download.value.path(), as_version=4).cells[0].source.startswith("# 1. The data")
