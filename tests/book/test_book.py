"""The stored notebooks, their execution, and the helpers in `snutils.notebook`."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import papermill
import pytest
from astropy.table import Table
from nbformat.v4 import new_code_cell, new_notebook
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook

import snutils as sn
from snutils.notebook import Chapter, fit_table, in_words

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
CHAPTERS = [path for path in NOTEBOOKS if path.stem[0].isdigit()]
UNSTABLE_OUTPUT_PATTERN = re.compile(
    r"\d+%\||it/s|Warning\b|np\.(float|int|str_)|/(home|Users|root|tmp|work)/|site-packages"
)


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def cells(request):
    return nbformat.read(request.param, as_version=4).cells


def get_code_cells(cells):
    return [cell for cell in cells if cell.cell_type == "code"]


def test_cells_were_executed_once_in_order(cells):
    assert [cell.execution_count for cell in get_code_cells(cells)] == list(
        range(1, len(get_code_cells(cells)) + 1)
    )


def test_notebook_has_one_parameters_cell(cells):
    tags = [tag for cell in cells for tag in cell.metadata.get("tags", [])]
    assert tags.count("parameters") == 1
    assert "injected-parameters" not in tags


def test_outputs_contain_no_timings_warnings_progress_bars_or_paths(cells):
    for cell in get_code_cells(cells):
        assert not {"papermill", "execution"} & set(cell.metadata)
        for output in cell.outputs:
            assert output.output_type != "error" and output.get("name") != "stderr"
            data = output.get("data", {"text/plain": output.get("text")})
            assert not any("widget" in kind for kind in data)
            assert not UNSTABLE_OUTPUT_PATTERN.search(
                " ".join(text for kind, text in data.items() if kind.startswith("text/"))
            )


def test_every_figure_has_alt_text_and_a_caption(cells):
    for cell in get_code_cells(cells):
        data = [output.get("data", {}) for output in cell.outputs]
        figures = [i for i, bundle in enumerate(data) if "image/png" in bundle]
        assert len(figures) <= 1, "the book takes one alt text from a cell"
        for i in figures:
            assert cell.metadata["mystnb"]["image"]["alt"]
            assert "**Figure" in data[i + 1]["text/markdown"]


def test_every_page_is_in_the_table_of_contents():
    listed = set(re.findall(r"(?:file|root): (\S+)", (ROOT / "_toc.yml").read_text()))
    assert listed == {f"{path.parent.name}/{path.stem}" for path in [*NOTEBOOKS, *ROOT.glob("book/*.md")]}


def read_title(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        text = nbformat.reads(text, 4).cells[0].source
    return text.splitlines()[0].removeprefix("# ")


@pytest.mark.parametrize("index", ["README.md", "book/intro.md"])
def test_page_index_links_use_page_titles(index):
    index = ROOT / index
    links = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\) \|", index.read_text(encoding="utf-8"))
    pages = {(index.parent / link).resolve(): name for name, link in links}
    assert pages == {page: read_title(page) for page in pages}
    assert {path.resolve() for path in CHAPTERS} <= set(pages)


def test_chapter_title_starts_with_its_number():
    for path in CHAPTERS:
        assert read_title(path).startswith(path.stem.split("_")[0].lstrip("0") + ". ")


@pytest.mark.skipif("SNCOSMO_DATA_DIR" not in os.environ, reason="needs SALT2.4 in SNCOSMO_DATA_DIR")
def test_stored_light_curve_run_matches_current_fingerprint():
    pytest.importorskip("sncosmo", reason="needs sncosmo, which needs Python 3.14")
    script = runpy.run_path(str(ROOT / "book" / "fingerprint.py"))
    stored = json.loads(script["SUMMARY_PATH"].read_text(encoding="utf-8"))["fingerprint"]
    current = script["compute_fingerprint"]()
    remedy = "Repeat the large run, as chapter 9 says."
    assert current["surveys"] == stored["surveys"], remedy
    assert current["results"].keys() == stored["results"].keys(), remedy
    for step, values in stored["results"].items():
        # The tolerance covers the convergence of the optimisers, and is far below the effect of another seed or model.
        assert current["results"][step] == pytest.approx(values, abs=0.003), f"{step} changed. {remedy}"


def test_second_execution_leaves_file_unchanged(tmp_path):
    path = tmp_path / "sum.ipynb"
    script_path = ROOT / "book" / "execute.py"
    nbformat.write(new_notebook(cells=[new_code_cell("print(1, flush=True); print(1 + 1)")]), path)
    assert (
        subprocess.run([sys.executable, script_path, path], check=True, capture_output=True, text=True).stderr
        == ""
    )
    first_text = path.read_text()
    assert runpy.run_path(str(script_path))["execute_in_place"](path) == f"{path}: unchanged"
    assert path.read_text() == first_text
    assert [output.text for output in nbformat.reads(first_text, 4).cells[0].outputs] == ["1\n2\n"]


@pytest.fixture(scope="module")
def first_chapter_run(tmp_path_factory):
    """Run chapter 1, then in the same kernel its setup with a misspelt parameter. Return the directory and error."""
    directory = tmp_path_factory.mktemp("run")
    notebook = load_notebook_node(str(ROOT / "notebooks" / "01_data.ipynb"))
    misspelt_cells = get_code_cells(parameterize_notebook(notebook, {"catalog": "jla"}).cells)
    _, injected_cell, setup_cell, *_ = misspelt_cells
    notebook.cells += [new_code_cell(injected_cell.source), new_code_cell(setup_cell.source)]
    nbformat.write(notebook, directory / "input.ipynb")
    parameters = {"seed": 3, "output": str(directory / "results")}
    with pytest.raises(papermill.PapermillExecutionError) as error:
        papermill.execute_notebook(directory / "input.ipynb", None, parameters, progress_bar=False)
    assert error.value.exec_count == len(misspelt_cells) + 2, error.value
    return directory / "results", error.value


def test_papermill_run_writes_to_output_directory(first_chapter_run):
    output_directory, _ = first_chapter_run
    record = json.loads((output_directory / "01_data.json").read_text())
    assert record["seed"] == 3
    assert Table.read(output_directory / "01_data_surveys.ecsv")["n"].sum() == record["supernovae"] == 740
    assert (output_directory / "01_data_redshifts.png").read_bytes().startswith(b"\x89PNG")


def test_misspelt_parameter_stops_papermill_run(first_chapter_run):
    _, error = first_chapter_run
    assert "no parameter 'catalog'" in error.evalue


def test_chapter_accepts_load_options_and_survey_pair(tmp_path):
    table = sn.load("jla").select("SDSS", "low-z", "HST").to_table()
    table.rename_column("survey", "telescope")
    table.write(tmp_path / "custom.csv")
    parameters = {
        "catalogue": str(tmp_path / "custom.csv"),
        "load_options": {"survey": "telescope"},
        "near": "HST",
        "far": "low-z",
        "n_sims": 100,
    }
    path = ROOT / "notebooks" / "05_consistency_test.ipynb"
    rerun = papermill.execute_notebook(path, None, parameters, progress_bar=False)
    assert "mocks of HST and low-z" in json.dumps([cell.outputs for cell in get_code_cells(rerun.cells)])


@pytest.mark.download
def test_method_comparison_chapter_passes_its_assertions_with_few_mocks():
    """benchmarks/long_studies.py compares the full run with the stored outputs."""
    sn.load("snls3")  # The test skips if the release is unavailable.
    path = ROOT / "notebooks" / "06_chi2_against_bhm.ipynb"
    rerun = papermill.execute_notebook(path, None, {"n_mocks": 4}, progress_bar=False)
    assert ": 4 mocks, after Figure" in json.dumps([cell.outputs for cell in get_code_cells(rerun.cells)])


@pytest.mark.parametrize("options", ["{survey: sample}", {"surveys": "sample"}])
def test_invalid_load_options_are_rejected(options):
    with pytest.raises(sn.CatalogueError, match="load_options is a dict of some of columns, survey"):
        Chapter("test", load_options=options)


def test_fit_table_shows_errors_only_for_fitted_parameters():
    table = fit_table("fit", {"JLA": sn.fit_chi2(sn.load("jla"))}, Om=2, w0=2, sigma_int=2)
    assert list(table[0]) == ["JLA", "0.27 ± 0.02", "–", "0.11"]


def test_printed_fit_has_two_significant_figures_of_each_error(jla):
    fit = sn.fit_chi2(jla)
    rows = {line.split()[0]: line.split()[1:] for line in repr(fit).splitlines()[3:]}
    assert rows["alpha"][:2] == [f"{fit.mean['alpha']:.4f}", f"{fit.std['alpha']:.2g}"]
    assert rows["beta"][:2] == [f"{fit.mean['beta']:.3f}", f"{fit.std['beta']:#.2g}"]


@pytest.mark.parametrize(
    ("new_text", "is_equal"),
    [("Om 0.274 of 740", True), ("Om 0.275 of 740", True), ("Om 0.276 of 740", False), ("Om 0.274 of 741", False),
     ("Om -0.274 of 740", False), ("w0 0.274 of 740", False), ("Om 0.27 of 740", False)],
)  # fmt: skip
def test_notebook_comparison_allows_only_rounding_of_last_decimal(new_text, is_equal):
    rounded_text = runpy.run_path(str(ROOT / "notebooks" / "conftest.py"))["RoundedText"]
    assert (rounded_text("Om 0.274 of 740") != rounded_text(new_text)) is not is_equal


@pytest.mark.parametrize("n_sims", ["100", 1e4, 0, True])
def test_invalid_count_is_rejected(n_sims):
    with pytest.raises(sn.CatalogueError, match="n_sims must be a whole number"):
        Chapter("test", n_sims=n_sims)


def test_in_words_escapes_markup_and_truncates():
    assert in_words(["*a*", "$b$", "<c>"]) == "&#42;a&#42;, &#36;b&#36; and &lt;c&gt;"
    assert in_words("abcde", most=2) == "a, b and 3 more"
