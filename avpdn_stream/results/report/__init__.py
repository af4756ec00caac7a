"""HTML pages for reviewing stored results."""
