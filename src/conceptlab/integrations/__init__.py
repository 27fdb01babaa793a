"""What a user's own code calls."""
