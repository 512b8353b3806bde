"""`python -m jaxlrl` is the `jaxlrl` command."""

from jaxlrl.cli import main

main()
