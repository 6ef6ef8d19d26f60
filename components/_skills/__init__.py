"""What the skill manager and the skill installer share."""
