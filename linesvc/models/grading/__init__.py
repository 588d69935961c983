"""The grade classifier."""
