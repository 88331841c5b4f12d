"""Random valid programs, compared between the simulator and the reference; see docs/testing.md."""
