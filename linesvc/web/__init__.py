"""The HTTP API and the operator page: adapters over `linesvc.services`."""
