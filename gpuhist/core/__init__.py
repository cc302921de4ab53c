"""Plain values that all layers share."""
