"""`history`: each event, with what was known of its entities just before it."""
