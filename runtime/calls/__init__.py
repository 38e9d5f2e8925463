"""The path of a call through Python: checks, copies and error messages."""
