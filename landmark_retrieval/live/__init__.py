"""A store that stays open, and the work that its threads share."""
