"""The bundled performance suite. The wheel carries it as `pytest_raytrain.perf_tests`."""
