"""The data directory: recipes, model versions, verdicts, captures, labels, accounts and the audit log.

Stored keys, file names and SQL columns are spelled out, so that renaming a Python identifier changes no file.
"""
