"""The inspector and its acceptance rules."""
