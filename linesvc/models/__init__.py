"""Anomaly scorers and graders, their registry, and the model file format."""
