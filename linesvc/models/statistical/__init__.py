"""The scorer of hand-crafted statistics."""
