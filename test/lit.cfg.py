"""Runs each .mlir file's RUN lines, with Raddle's and LLVM's tools on the path."""

import os

import lit.formats

config.name = "Raddle"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.raddle_build_dir, "test")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.raddle_build_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
