"""Localisation, frame validation and rectification of a part."""
