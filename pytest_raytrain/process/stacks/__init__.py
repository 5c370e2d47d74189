"""Where each process is: its stacks on request, and samples of them for a profile."""
