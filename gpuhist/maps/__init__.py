"""Work on a finished map."""
