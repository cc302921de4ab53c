"""Patches: the 4-connected areas of one class in a map, found cell by cell and joined at seams."""
