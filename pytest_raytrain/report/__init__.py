"""Findings as sentences, and results as reports: for a terminal, as Markdown, HTML or JSON."""
