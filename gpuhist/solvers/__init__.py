"""From counts to centres."""
