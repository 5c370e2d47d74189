"""This package runs in the process of a script. It imports Ray only once the script has."""
