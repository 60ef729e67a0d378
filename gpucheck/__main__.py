"""The `gpucheck` command's entry point."""

import os
import sys


def prefer_own_packages() -> None:
    """A loaded module's PYTHONPATH may hold another Python's psutil or typer. The variable itself stays as it is."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    try:
        here = os.getcwd()
    except OSError:
        here = ""
    foreign = {
        os.path.normpath(os.path.join(here, entry)) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    }
    entries = [entry for entry in sys.path if entry and (entry != here or "site-packages" in entry)]
    # Moved last rather than dropped: a site's module may supply gpucheck's own dependencies this way.
    sys.path[:] = sorted(entries, key=lambda entry: (entry in foreign, entry in foreign and entry != home))


def main() -> None:
    prefer_own_packages()
    from gpucheck.cli.app import run

    sys.exit(run())


if __name__ == "__main__":
    main()
