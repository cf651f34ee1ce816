"""Execute the report notebook with papermill, and move its files to the output directory."""

import json
import logging
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import papermill
from jupyter_client import AsyncKernelManager, kernelspec
from papermill.translators import translate_parameters

from ..errors import CatalogueError
from .options import OUTPUT_FILES, TEMPLATE_PATH


def write_report(source: str, options: dict[str, Any], output_directory: Path, title: str) -> dict[str, Any]:
    """Write the report on the catalogue `source` to `output_directory`, and return the content of results.json.

    `options` has every option, and `title` is the HTML page's. A failed run leaves `output_directory` unchanged.
    """
    # The JSON round trip turns tuples into lists. papermill would pass a tuple as a string.
    other_options = json.loads(json.dumps(options))
    parameters = {
        "catalogue": source,
        "n_sims": other_options.pop("n_sims"),
        "seed": other_options.pop("seed"),
        "options": other_options,
    }
    with TemporaryDirectory(prefix="snutils-") as path, ThreadPoolExecutor(1) as executor:
        # nbconvert is imported in the background while the kernel starts.
        page_module = executor.submit(import_module, ".page", __package__)
        work_directory = Path(path)
        notebook = _execute_notebook(parameters, work_directory)
        nbformat.write(notebook, work_directory / "report.ipynb")
        (work_directory / "report.html").write_text(
            page_module.result().render_page(notebook, title), encoding="utf-8"
        )
        _replace_output_files(work_directory, output_directory)
        return json.loads((work_directory / "results.json").read_text(encoding="utf-8"))


def _execute_notebook(parameters: dict[str, Any], work_directory: Path) -> nbformat.NotebookNode:
    """Run the notebook with `parameters`, writing into `work_directory`, and return it with its outputs."""
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    template = nbformat.read(TEMPLATE_PATH, as_version=4)
    kernel = _create_kernel_manager(work_directory)
    # On the main thread, papermill's client would handle SIGINT and SIGTERM itself and report a dead kernel.
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            papermill.execute_notebook,
            # papermill treats paths as format strings, so it gets the notebook itself and no output path.
            template,
            None,
            parameters | {"output": str(work_directory), "progress": sys.stderr.isatty()},
            progress_bar=False,
            stderr_file=sys.stderr if sys.stderr.isatty() else None,
            km=kernel,
        )
        try:
            notebook = future.result()
        except papermill.PapermillExecutionError as error:
            if error.ename == CatalogueError.__name__:
                raise CatalogueError(error.evalue) from None
            raise
        finally:
            _kill_kernel(kernel)
            # After an early interrupt, the kernel may not have started yet.
            while not wait([future], timeout=0.1).done:
                _kill_kernel(kernel)
    # Remove papermill's metadata, the progress bar, and `work_directory`, which a rerun must not write to.
    notebook.metadata = template.metadata
    for cell in notebook.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.source = translate_parameters("python3", "python", parameters, "Parameters")
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


def _create_kernel_manager(work_directory: Path) -> Any:
    """Return the manager of a kernel that runs on this interpreter and keeps its files in `work_directory`."""
    # With no directories to search, "python3" is this interpreter, whatever kernels are registered.
    kernel: Any = AsyncKernelManager(
        kernel_spec_manager=kernelspec.KernelSpecManager(kernel_dirs=[]),
        connection_file=str(work_directory / "kernel.json"),
    )
    # Unix sockets need no network interface, but their paths have a limit of about 100 bytes.
    if sys.platform != "win32" and len(bytes(work_directory)) < 90:
        kernel.transport = "ipc"
        kernel.ip = str(work_directory / "kernel")
    # Ignore the user's IPython profile, and modules in the current directory.
    kernel.kernel_spec.env = {"IPYTHONDIR": str(work_directory)}
    kernel.kernel_spec.argv.append("--InteractiveShellApp.ignore_cwd=True")
    return kernel


def _kill_kernel(kernel: AsyncKernelManager) -> None:
    if process := getattr(kernel.provisioner, "process", None):
        process.kill()
        process.wait()


def _replace_output_files(work_directory: Path, output_directory: Path) -> None:
    """Replace the `OUTPUT_FILES` in `output_directory` by those in `work_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # Copy first, since that can fail on a full disk. Renaming within one file system needs no space.
        staging_directory = stack.enter_context(TemporaryDirectory(prefix=".snutils-", dir=output_directory))
        copies = [
            shutil.copyfile(work_directory / name, Path(staging_directory, name)) for name in OUTPUT_FILES
        ]
        # An interrupt between two renames would leave files from two runs.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, signal_number, signal.signal(signal_number, signal.SIG_IGN))
        for path in copies:
            path.replace(output_directory / path.name)
