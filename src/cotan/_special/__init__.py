"""Special functions as algorithms on float64 numbers, with branches and loops that depend on the data.

Each is written once. A `Machine` runs it with NumPy or prints it as vector code, and on `Jet`s it gives any derivative.
"""
