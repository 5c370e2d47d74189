"""For the project's own tests. The plugin loads by its entry point, and the suite needs none."""

pytest_plugins = ["pytester"]
