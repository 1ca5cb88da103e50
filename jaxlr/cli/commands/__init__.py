"""A module for each command, with a `run(flags)`, so that each imports only what it needs."""
