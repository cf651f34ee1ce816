"""The `snutils` command's entry point. It is outside the package, so that it runs before any import can fail."""

import contextlib
import traceback

_EXIT_FAILED = 3
_EXIT_INTERRUPTED = 130


def main() -> int:
    """Run the command, and return its exit code. An uncaught error would exit with 1, which means a disagreement."""
    try:
        from snutils.report import cli

        return cli.main()
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BaseException as error:
        # --help and --version end in SystemExit(0).
        if isinstance(error, SystemExit) and not error.code:
            return 0
        # The failure may be that stderr cannot be written.
        with contextlib.suppress(OSError):
            traceback.print_exc()
        return _EXIT_FAILED
