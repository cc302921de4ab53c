"""What users hold and save, and its formats."""
