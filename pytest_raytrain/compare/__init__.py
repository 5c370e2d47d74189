"""Running the tests on another git ref or in another environment."""
