"""Typed application services, shared by the CLI and the HTTP API.

A query takes a `DataDirectory`. A command takes a `UserContext`, checks its role and writes the audit log.
Results are msgspec structs whose encoded field names are the JSON of the HTTP API and of `--json`.
"""
