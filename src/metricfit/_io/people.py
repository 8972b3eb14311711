"""Which columns name people, going by their cells or their names. A model learns none of them unasked."""

import re
from collections.abc import Callable

from metricfit._io import arrow
from metricfit._io.words import loose

# Those whom a table is about. A number that stands for one of them gives away their labels.
_PERSON = (
    "patient|customer|cust|client|user|member|person|employee|student|borrower|applicant|subscriber"
    "|holder|participant|respondent|enrollee|donor|guest|player|passenger|buyer|claimant|account|acct|card"
)
# A doctor's or an agent's number is a code like a shop's. Their name is still a person's.
_OTHER_PERSON = "doctor|physician|nurse|agent|manager|driver|owner|author|sender|recipient|contact"
_ID = "id|uid|uuid|guid|identifier|no|nr|nbr|num|number|key|ref|hash|mrn"
_END = r"[\dxy]?$"  # A second column of one name, as after a join.
# These match a name without its case and punctuation.
_ID_NAME = re.compile(
    rf"(?:{_PERSON}|subject|household|visitor)(?:unique)?(?:{_ID}){{1,2}}{_END}"
    rf"|^(?:(?:id|nameof)(?:{_PERSON})|name(?:first|last)|ccnum|mrn|userlogin)$"
    rf"|(?:{_PERSON}|{_OTHER_PERSON}|first|middle|last|given|family|full|sur|fore|nick)name{_END}"
)
_BARE_NAME = re.compile(rf"(?:{_PERSON})(?:code)?|name|(?:credit|debit)card")
_CONTACT_NAME = re.compile(
    rf"(?:email|phone|mobile|msisdn|ssn|iban|passport|socialsecurity|nationalid)(?:{_ID}|address)?{_END}"
    rf"|^(?:home|street|billing|shipping|postal|ip)?address{_END}"
)
_CONTACT_CELL = re.compile(
    r"\w@[\w.-]+\.[A-Za-z]{2}"  # An email address, anywhere in the cell.
    r"|^(?:\+\d{1,3}[ .-]?(?:\(?\d{1,4}\)?[ -]?){2,4}\d{3,4}"  # Phones: international,
    r"|(?:\(\d{2,5}\) ?|\d{3}[ .-]|0\d{1,4}[ -])\d{3,4}[ .-]\d{4}|0\d{2,4}[ -]\d{6,8}"  # and national.
    r"|\d{3}-\d\d-\d{4}|[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?"  # Social security, and IBAN.
    r"|\d{4,6}[ -]?(?:[*xX]{2,6}[ -]?){1,3}\d{4})$"  # A masked card.
)
_CARD_CELL = re.compile(r"[2-6]\d{3}(?:[ -]?\d){9,15}")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]")
# "customer" may hold "new" and "returning", and "customer_id" hardly does.
_FEWEST_VALUES = 20, 5
_FEWEST_IF_SORTED = 3, 1  # The first rows of a long table that is sorted by person show only a few.
_LOOKED_AT, _CONTACT_SHARE = 50, 0.2  # Of the distinct cells. A column may mix contacts with other things.
_SHORTEST_CONTACT = 7


def names_people(name: str, column: arrow.Column, *, complete: bool) -> bool:
    """Whether a column of words or numbers stands for people. Unless `complete`, these are its first rows."""
    name, (codes, values) = loose(name), arrow.distinct(column)
    is_sorted = not complete and (codes[1:] >= codes[:-1]).all()
    fewest_if_bare, fewest_if_id = _FEWEST_IF_SORTED if is_sorted else _FEWEST_VALUES
    cells = [cell.strip() for cell in arrow.as_text(values[:_LOOKED_AT]).to_pylist() if cell]

    def share(test: Callable[[str], object]) -> float:
        return sum(bool(test(cell)) for cell in cells) / max(len(cells), 1)

    if share(_FRACTION.fullmatch) > 0.5:  # Fractions measure, and name nobody.
        return False
    if share(holds_contact) >= _CONTACT_SHARE:
        return True
    if _BARE_NAME.fullmatch(name) and len(values) >= fewest_if_bare:
        return True
    # Under such a name, short cells are flags or counts of calls.
    is_contact = _CONTACT_NAME.search(name) and share(lambda cell: len(cell) >= _SHORTEST_CONTACT) > 0.5
    return len(cells) >= fewest_if_id and bool(is_contact or _ID_NAME.search(name) or share(_is_card) > 0.6)


def is_named_for_people(name: str) -> bool:
    """The same for a column whose first rows are blank, so that only its name can tell."""
    return bool(_ID_NAME.search(loose(name)) or _CONTACT_NAME.search(loose(name)))


def holds_contact(cell: str) -> bool:
    """Whether a cell has an email address in it, or is a phone's, an account's or a masked card's number."""
    return bool(_CONTACT_CELL.search(cell))


def _is_card(cell: str) -> bool:
    """Whether a cell is as long as a card's number, and passes Luhn's check, as 1 number in 10 does."""
    if not _CARD_CELL.fullmatch(cell):
        return False
    digits = [int(digit) for digit in reversed(cell) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
