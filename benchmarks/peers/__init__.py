"""Triton kernels for the benchmarks' jobs.

The peer of `cases.FAMILY.NAME` is `peers.FAMILY.NAME`. It takes the architecture, the arguments
and then the results, as NumPy arrays, and returns the launches that compute the results.
"""
