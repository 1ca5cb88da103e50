"""The gradient checker: the only part of the package that uses autodiff."""
