"""The statistics, from measurements to a verdict. The package is pure, and returns data.

Beside each rule and constant stands what goes wrong without it. To try a change, replay recorded
runs with `benchmarks/gate_accuracy`, and run the simulations in `tests/gate`.
"""
