"""Execute notebooks in place with papermill, so that a rerun with the same results changes no file."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
import papermill
from nbformat import NotebookNode
from traitlets.config import Config

KERNEL_SPEC = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}


def execute_in_place(path: Path) -> str:
    """Execute the notebook at `path` in its directory, and return a status line. On failure the file is unchanged."""
    notebook = papermill.execute_notebook(
        path.resolve(),
        None,
        kernel_name=KERNEL_SPEC["name"],
        cwd=path.resolve().parent,
        progress_bar=False,
        config=Config(KernelManager={"transport_encryption": "required"}),
    )
    notebook.metadata = NotebookNode(kernelspec=KERNEL_SPEC, language_info={"name": "python"})
    for cell in notebook.cells:
        normalise_cell(cell)
    text = nbformat.writes(nbformat.from_dict(notebook)) + "\n"
    if text == path.read_text(encoding="utf-8"):
        return f"{path}: unchanged"
    path.write_text(text, encoding="utf-8")
    return f"{path}: updated"


def normalise_cell(cell: NotebookNode) -> None:
    """Remove the metadata of `cell` that varies between runs, and add that which the book and JupyterLab need."""
    tags = cell.metadata.get("tags", [])
    cell.metadata = NotebookNode(tags=tags) if tags else NotebookNode()
    if {"remove-input", "hide-input"} & set(tags):
        cell.metadata["jupyter"] = {"source_hidden": True}
    if cell.cell_type != "code":
        return
    outputs: list[NotebookNode] = []
    for output in cell.outputs:
        # The kernel splits a stream into messages depending on timing, so consecutive ones are merged.
        if output.output_type == "stream" and outputs and outputs[-1].get("name") == output.name:
            outputs[-1].text += output.text
        else:
            outputs.append(output)
        # The book reads alt text from the cell, not from the output.
        if alt := output.get("metadata", {}).get("image/png", {}).get("alt"):
            cell.metadata["mystnb"] = {"image": {"alt": alt}}
    cell.outputs = outputs


def main() -> None:
    """Execute the notebooks named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=2, help="the number of notebooks to execute in parallel")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for status in pool.map(execute_in_place, arguments.notebooks):
            print(status, flush=True)


if __name__ == "__main__":
    main()
