"""The command `snutils report`, which runs the report notebook on a catalogue and writes its results."""

from importlib import import_module


def __getattr__(name: str) -> type:
    # `Report` imports IPython and matplotlib, which --help and input validation do not need.
    if name == "Report":
        return import_module(".record", __name__).Report
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
