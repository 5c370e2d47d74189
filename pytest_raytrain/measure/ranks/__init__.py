"""The log that each rank of a measured fit keeps, and the meters that write it."""
