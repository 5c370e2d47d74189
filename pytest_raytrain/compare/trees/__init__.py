"""The files of each side: the repository, a baseline's code, its copy, and importing from that."""
