"""Models that fit on a card: scorecards and lists of rules."""
