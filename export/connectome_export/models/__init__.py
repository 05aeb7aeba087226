"""One module for each kind of checkpoint, with `recipes(checkpoint) -> list[Recipe]`."""
