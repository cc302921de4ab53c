"""What an input's numbers mean: its bands, its units and its valid pixels."""
