"""Solvers: from rows and penalties to parameters. `protocol` says what each must offer."""
