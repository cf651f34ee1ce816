"""A Sphinx extension that lets the download button work in a book that is opened as a file.

Under file://, a browser displays a linked file instead of saving it, and a page may load only scripts. So each page's
source is also written as a script, which book.js loads when the button is pressed.
"""

import json
from pathlib import Path

from sphinx.application import Sphinx


def write_scripts(app: Sphinx, error: Exception | None) -> None:
    """Write NAME.js beside each source file NAME in the output directory of `app`."""
    for pattern in ("*.ipynb", "*.md"):
        for source in Path(app.outdir, "_sources").rglob(pattern):
            arguments = json.dumps([source.name, source.read_text(encoding="utf-8")])
            source.with_name(f"{source.name}.js").write_text(
                f"saveSource(...{arguments});\n", encoding="utf-8"
            )


def setup(app: Sphinx) -> dict[str, bool]:
    """Register the extension with `app`."""
    app.connect("build-finished", write_scripts)
    return {"parallel_read_safe": True}
