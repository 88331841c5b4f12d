"""The `raddle` command, as the wheel installs it."""

import os
import signal
import sys

from raddle._installation import PACKAGE, find_wheel_tools


def main() -> None:
    tools = {f"RADDLE_{name.upper()}": path for name, path in find_wheel_tools().items()}
    # Python ignores it, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(PACKAGE / "bin" / "raddle", ["raddle", *sys.argv[1:]], {**os.environ, **tools})


if __name__ == "__main__":
    main()
