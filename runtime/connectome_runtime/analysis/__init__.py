"""Graph measures and group statistics."""
