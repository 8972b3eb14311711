"""`history`: adding to each event what was known of its entities before it."""
