"""Starts the `raddle` command without importing the package, which takes longer than a compile."""

import os
import runpy


def main() -> None:
    path = os.path.join(os.path.dirname(__file__), "raddle", "_installation.py")
    runpy.run_path(path)["run_command"]()
