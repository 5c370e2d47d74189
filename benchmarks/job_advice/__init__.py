"""Whether the limit, the advice and the scaling of whole jobs are right."""
