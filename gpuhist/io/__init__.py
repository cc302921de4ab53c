"""Sources, sinks, validity and georeferencing."""
