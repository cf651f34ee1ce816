"""The explorer in a real JupyterLab, started as `make lab` starts it, with a viewport of 1280 by 720.

To regenerate the book's picture of it, run these tests with EXPLORER_PICTURE=notebooks/explorer.png.
"""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
OFFSET_LABEL = "Inject in A (mag)"
TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def lab_directory(tmp_path_factory):
    """A copy of the notebooks and the book's pages."""
    lab_directory = tmp_path_factory.mktemp("lab")
    for name in ("notebooks", "book"):
        shutil.copytree(ROOT / name, lab_directory / name)
    return lab_directory


@pytest.fixture(scope="module")
def lab_server(lab_directory):
    """The address and token of a JupyterLab on loopback, which serves that copy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    log = lab_directory / "lab.log"
    settings = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    env = os.environ | {name: str(lab_directory / f".{name}") for name in settings} | {"JUPYTER_TOKEN": token}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--expose-app-in-browser"),
        *re.search(r"/jupyter lab (.*)", (ROOT / "Makefile").read_text())[1].split(),
        *("--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"),
        # These three would ask the internet for news, updates and extensions.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with log.open("w") as file, subprocess.Popen(command, cwd=lab_directory, env=env, stderr=file) as server:
        try:
            deadline = time.monotonic() + 120
            while "is running at" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/", token
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def page(chromium_options, lab_server):
    """The explorer's notebook, opened from JupyterLab's initial directory."""
    base_url, token = lab_server
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(**chromium_options)
        scale_factor = 1.5 if os.environ.get("EXPLORER_PICTURE") else 1
        page = browser.new_page(viewport={"width": 1280, "height": 720}, device_scale_factor=scale_factor)
        page.set_default_timeout(TIMEOUT_MS)
        page.route(lambda url: not url.startswith(base_url), lambda route: route.abort())
        page.goto(f"{base_url}?token={token}")
        page.locator(".jp-DirListing-item", has_text="explorer.ipynb").dblclick()
        page.add_style_tag(content=".Toastify {display: none}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )
        yield page


class ExplorerPage:
    """A page object for a new explorer. The constructor returns once the first p is shown."""

    def __init__(self, page):
        self.page = page
        self.panel = page.locator(".sn-explorer")
        self.message = self.panel.get_by_role("status")
        self.picture = self.panel.locator("img")
        page.evaluate(
            """async () => {
                await jupyterapp.commands.execute('docmanager:open', {path: 'notebooks/explorer.ipynb'});
                const notebook = jupyterapp.shell.currentWidget.content;
                for (const index of [1, 2]) {
                    notebook.activeCellIndex = index;
                    await jupyterapp.commands.execute('notebook:run-cell');
                }
            }"""
        )
        expect(self.message).to_contain_text("SDSS against SNLS in jla,", timeout=TIMEOUT_MS)
        self.panel.evaluate("panel => panel.scrollIntoView()")

    def get_control(self, label):
        return self.panel.get_by_label(label, exact=True)

    def enter_text(self, label, text):
        self.get_control(label).fill(text)
        self.get_control(label).press("Enter")

    def select_option(self, label, option):
        self.get_control(label).select_option(label=option)

    def open_tab(self, title):
        self.panel.get_by_role("tab", name=title).click()

    def wait_for_message(self, text):
        """Wait for a final message that matches the regular expression `text`."""
        expect(self.message).to_contain_text(
            re.compile(f"^(?!.*(Refining|Working)).*{text}"), timeout=TIMEOUT_MS
        )

    @property
    def p(self):
        return float(re.search(r"p [=<] ([\d.e-]+)", self.message.inner_text())[1])


@pytest.fixture
def explorer(page):
    yield ExplorerPage(page)
    assert "Traceback" not in page.inner_text("body")


def test_offset_is_detected_and_result_fits_viewport(explorer):
    explorer.wait_for_message("SDSS against SNLS in jla,")
    p = explorer.p
    contours = explorer.picture.get_attribute("src")
    explorer.enter_text(OFFSET_LABEL, "0.15")
    explorer.wait_for_message(r"\+0.15 mag injected")
    assert explorer.p < 0.05 < p
    expect(explorer.picture).not_to_have_attribute("src", contours)
    expect(explorer.picture).to_have_css("opacity", "1")
    assert explorer.panel.locator(".noUi-base").first.bounding_box()["width"] > 80
    for element in (
        explorer.message,
        explorer.picture,
        explorer.get_control("y axis"),
        explorer.panel.get_by_role("note"),
    ):
        expect(element).to_be_in_viewport(ratio=0.99)
    expect(explorer.panel.get_by_role("note")).to_contain_text("pair alone")
    if path := os.environ.get("EXPLORER_PICTURE"):
        explorer.get_control(OFFSET_LABEL).blur()
        explorer.panel.screenshot(path=path)

    explorer.select_option("Survey B", "SDSS")
    explorer.wait_for_message("Choose two different")
    expect(explorer.message).to_be_in_viewport(ratio=0.99)
    expect(explorer.picture).to_have_count(0)
    expect(explorer.panel.get_by_role("button", name="Save figure")).to_be_disabled()


def test_typed_cuts_apply_and_figure_saves(explorer, lab_directory):
    explorer.select_option("Mocks", "100")
    explorer.enter_text("Redshift", "0.014 - 1.3")
    explorer.enter_text("Colour", "−0.2 – 0.125")
    code = explorer.panel.locator("pre")
    expect(code).to_contain_text("(('z', 0.014, 1.3), ('c', -0.2, 0.125))", timeout=TIMEOUT_MS)
    expect(explorer.get_control("Redshift")).to_have_value("0.014 to 1.3")
    expect(explorer.get_control("Colour")).to_have_value("-0.2 to 0.125")

    handle = explorer.panel.locator(".noUi-handle-upper").first
    handle.drag_to(explorer.panel.locator(".noUi-base").first)
    expect(explorer.get_control("Redshift")).to_have_value(
        re.compile(r"^0.014 to 0\.\d\d?$"), timeout=TIMEOUT_MS
    )
    high = explorer.get_control("Redshift").input_value().split()[-1]
    expect(code).to_contain_text(f"('z', 0.014, {high})", timeout=TIMEOUT_MS)
    explorer.panel.get_by_text("The code for this result").click()
    expect(code).to_be_visible()

    for name, expected_status in [
        ("saved.svg", "Saved as"),
        ("saved.svg", "exists"),
        ("saved.doc", "end the name"),
    ]:
        explorer.get_control("File").fill(name)
        explorer.panel.get_by_role("button", name="Save figure").click()
        expect(explorer.panel.get_by_role("log")).to_contain_text(expected_status, timeout=TIMEOUT_MS)
    assert f"flat_lcdm. Cuts: 0.014 ≤ z ≤ {high}" in (lab_directory / "notebooks/saved.svg").read_text(
        "utf-8"
    )


def test_control_change_cancels_long_task(explorer):
    explorer.select_option("Method", "χ²")
    explorer.select_option("Model", "flat_w0wa")
    explorer.select_option("Mocks", "10,000")
    expect(explorer.message).to_contain_text("Refining, up to 10,000 mocks", timeout=TIMEOUT_MS)
    explorer.select_option("Method", "hierarchical")
    explorer.select_option("Model", "flat_lcdm")
    explorer.wait_for_message("suspiciousness")


def test_nonstandard_file_loads_with_suggested_options_and_reloads(explorer, lab_directory, jla):
    table = jla.to_table()
    table.meta.clear()
    table.rename_columns(["survey", "mb"], ["telescope", "brightest"])
    table["c"][0] = np.nan
    table.write(lab_directory / "notebooks/mine.csv")
    explorer.enter_text("Redshift", "0.02 to 0.9")
    explorer.select_option("Catalogue", "your own file")
    explorer.select_option("Mocks", "100")
    explorer.enter_text("Path", "mine.csv")
    explorer.wait_for_message("“Headings”")
    explorer.open_tab("Loading options")
    explorer.enter_text("Headings", "mb=brightest")
    explorer.wait_for_message("“Drop invalid rows”")
    explorer.get_control("Drop invalid rows").check()
    explorer.wait_for_message("It could be telescope.*“Survey column”")
    explorer.enter_text("Survey column", "telescope")
    explorer.wait_for_message("SDSS against SNLS in mine.csv")
    explorer.open_tab("Compare")
    expect(explorer.get_control("Redshift")).to_have_value("0.02 to 0.9")

    table["telescope"][table["telescope"] == "SNLS"] = "<b>$"
    table.write(lab_directory / "notebooks/mine.csv", overwrite=True)
    explorer.get_control("Path").press("Enter")
    explorer.wait_for_message(r"SDSS against <b>\$ in mine.csv.*no SNLS")


def test_notebook_links_open_book_pages(page, lab_server):
    base_url, token = lab_server
    notebooks = "".join(path.read_text("utf-8") for path in ROOT.glob("notebooks/*.ipynb"))
    for target in set(re.findall(r"\]\(\.\./([^)#]+)", notebooks)):
        assert page.request.get(f"{base_url}api/contents/{target}?content=0&token={token}").ok, target
    page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(3, 'start')")
    page.get_by_role("link", name="your own table").click()
    title = (ROOT / "book/formats.md").read_text("utf-8").splitlines()[0].removeprefix("# ")
    expect(page.locator(".jp-MarkdownViewer h1")).to_contain_text(title, timeout=TIMEOUT_MS)
