"""GraphTreeGen."""
