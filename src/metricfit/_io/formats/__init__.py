"""One reader for each format, which cuts its input into Arrow columns."""
