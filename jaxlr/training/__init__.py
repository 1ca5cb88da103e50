"""Between the pure solvers and `fit`: checked inputs, compiled programs and their drivers."""
