"""What the four chat cells share."""
