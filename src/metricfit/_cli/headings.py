"""The headings of `--help`. They follow the job, as the manual does."""

from enum import Enum


class Heading(Enum):
    GENERAL = "Options"
    COLUMNS = "Columns and labels"
    MODEL = "A first model"
    TRUST = "Trusting the figures"
    WRONG_LABELS = "Wrong labels"
    SIGN_OFF = "Sign-off"
    DEPLOY = "Deploy"
    WATCH = "Watch"
    THEORY = "Theory"
    READING = "Reading (guessed unless given)"
    RESOURCES = "Resources"
