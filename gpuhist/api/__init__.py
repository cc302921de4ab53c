"""The public calls: each checks its options, makes one call, and documents it."""
