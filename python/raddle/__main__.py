"""`python -m raddle` is the `raddle` command."""

from raddle._installation import run_command

run_command()
