"""Metrics, reports and overlays."""
