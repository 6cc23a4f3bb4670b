"""Presentation only: text, tables, plots and the HTML report."""
