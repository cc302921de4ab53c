"""The flow of a fit, of one job and of a batch."""
