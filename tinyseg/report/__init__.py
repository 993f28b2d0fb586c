"""Budgets and verdicts, and their text, JSON, Markdown and HTML forms."""
