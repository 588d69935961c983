"""The routes of the HTTP API, one module per topic. Each parses a request and calls a service."""
