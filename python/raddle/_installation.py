"""Where the native parts are: the package's own, and NVIDIA's."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent

_WHEEL_TOOLS = {"ptxas": "cu13/bin/ptxas", "libdevice": "cu13/nvvm/libdevice/libdevice.10.bc"}


def find_wheel_tools() -> dict[str, str]:
    """The tools that NVIDIA's wheels hold, but for those that the environment names."""
    spec = importlib.util.find_spec("nvidia")
    folders = list(spec.submodule_search_locations or []) if spec else []
    return {
        name: str(path)
        for folder in reversed(folders)
        for name, place in _WHEEL_TOOLS.items()
        if (path := Path(folder, place)).is_file() and f"RADDLE_{name.upper()}" not in os.environ
    }


def run_command() -> None:
    tools = {f"RADDLE_{name.upper()}": path for name, path in find_wheel_tools().items()}
    # Python ignores it, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(PACKAGE / "bin" / "raddle", ["raddle", *sys.argv[1:]], {**os.environ, **tools})
