"""What a column is, judged by its name and values and never by the labels."""

import re

from jaxlr.tables.dates import are_dates, are_days
from jaxlr.tables.frames import name_key
from jaxlr.tables.numbers import unread_quantity
from jaxlr.tables.summaries import NumberSummary, TextSummary

NUMBER, CATEGORY, DATE, ID, TEXT, CONSTANT, NESTED, FAULTY = (
    "number", "category", "date", "id", "free text", "constant", "nested", "faulty"
)  # fmt: skip

_ENTITY = (
    "(customer|cust|client|user|account|acct|member|subscriber|patient|subject|person|passenger"
    "|employee|student|applicant|order|loan|invoice|transaction|record|row|case|sample|phone)"
)
_NAMES_A_PARTY = re.compile(
    rf"({_ENTITY}|household|family|company|firm|business|organi[sz]ation|borrower|policyholder"
    r"|participant|respondent|donor|guest|buyer|player|e-?mail|login)(name|address)?"
    r"|(full|last|sur)?name"
)
# New cases come from the places, and buy the products, that earlier cases did.
_NAMES_A_TRAIT = re.compile(
    r"town|city|village|count(y|ry)|state|province|region|district|area|zone|zip|post|location"
    r"|place|site|neighbou?rhood|shop|store|branch|school|hospital|airport|station|product|item"
    r"|sku|model|brand|make|categor|type|class|group|level|code|segment|plan|job|occupation|title"
    r"|industry|agent|merchant|campaign|source|channel|tag|ville|stadt|ciudad|城|市|区|县"
)
_CONTACT = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+"  # an email address
    r"|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UUID
    r"|(\+\d{1,3}[ .-]?)?(\(\d{2,4}\) ?|\d{3}[ .-])\d{3,4}[ .-]\d{4}"  # a phone number
    r"|\+\d[\d ]{8,}",
    re.IGNORECASE,
)
_ENTITY_ID = re.compile(
    rf"{_ENTITY}[.-]?(id|no\.?|nr|num|number|key)|id{_ENTITY}|id|uid|uuid|guid|row\.?names?"
    r"|unnamed:0|indexlevel0|(客户|用户)(id|号)|.*编号|序号"
)
_ANY_ID = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[^A-Z]I[dD]$")
_EVENT = (
    "(created|updated|modified|deleted|opened|closed|started|ended|joined|registered|signed up"
    "|cancell?ed|churned)"
)
_DATE_NAME = re.compile(
    rf"( date| birthdate|datum|日期)$|^ (date|fecha|dob)( |$)| {_EVENT} (at|on)$|^ {_EVENT}$"
)
# "balance_due_date" and "spend_to_date" are quantities, whatever their last word.
_QUANTITY_NAME = re.compile(
    r" (to|till?|until|since|by|per|before|after|from|as of|amount|amt|balance|total|sum|count"
    r"|value|price|cost|fee|salary|income|revenue|sales|spend|score|days|diff|gap|delta)\b"
    r"| (at|on) .*date$"
)
_POSTCODE_NAME = re.compile(r" (zip|(zip|post|postal) ?code)$")
_A_DATE = DATE, "dates do not recur; to use it, list it with the others under --features"
_NAMED_ID = ID, "its name says so"
_EMPTY, ONE_VALUE = "it is empty", "it has one value"
SENTENCES = "few of its sentences repeat"
_FEW_LEVELS = 50  # a column with no more values than this is a category, even under an id's name
_FEWEST_CONTACTS = 20  # fewer addresses are a team's, not the customers'
_ROWS_OF_A_CASE = 15  # a person or a firm seldom has more rows, and a real category seldom fewer
# In a shorter table, distinct whole numbers in a narrow range are as likely a measurement.
_ROWS_TO_TELL = 30
_CELLS_TO_TELL = 10  # fewer cells may all differ by chance
_NEARLY_ALL = 0.9  # of an id's cells differ, allowing for a few repeated rows
_SMALLEST_KEY = 1000  # smaller whole numbers in a first column are as likely an age or a score
_SENTENCE_WORDS = 4  # on average; the names of places and products are shorter


def is_named_as_id(name: str) -> bool:
    return bool(_ENTITY_ID.fullmatch(name_key(name)) or _ANY_ID.search(name.strip()))


def _is_named_as(pattern: re.Pattern[str], name: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().split()
    text = " " + " ".join(words)
    return bool(pattern.search(text)) and not _QUANTITY_NAME.search(text)


def kind_of_numbers(name: str, column: NumberSummary, leads_headerless: bool) -> tuple[str, str]:
    """The kind and, if that leaves the column out, the reason."""
    rows, filled = column.rows, column.count_filled()
    if not filled:
        return CONSTANT, _EMPTY
    if column.low == column.high and filled == rows:
        return CONSTANT, ONE_VALUE
    if are_days(column.low, column.high) and _is_named_as(_DATE_NAME, name):
        return _A_DATE
    if column.has_fractions():
        return NUMBER, ""
    if _is_named_as(_POSTCODE_NAME, name):
        return CATEGORY, ""
    if is_named_as_id(name):
        return _kind_of_named_id(name, column.count_distinct(), filled)
    if filled == rows >= _ROWS_TO_TELL:
        # Twice the row count allows for rows removed after they were numbered.
        counts_rows = rows - 1 <= column.high - column.low < 2 * rows
        is_key = leads_headerless and column.low >= _SMALLEST_KEY
        if (counts_rows or is_key) and column.count_distinct() == rows:
            return ID, "it numbers the rows"
    return NUMBER, ""


def kind_of_text(name: str, column: TextSummary) -> tuple[str, str]:
    """The kind and, if that leaves the column out, the reason."""
    sample, filled = column.sample(), column.count_filled()
    if is_named_as_id(name) and len(set(sample)) > _FEW_LEVELS:  # Spares counting them all.
        return _NAMED_ID
    levels = column.count_distinct()
    if levels + bool(column.count_blanks()) <= 1:
        return CONSTANT, ONE_VALUE if filled else _EMPTY
    if is_named_as_id(name):
        return _kind_of_named_id(name, levels, filled)
    if are_dates(sample):
        return _A_DATE
    if levels > _FEW_LEVELS and _NAMES_A_PARTY.fullmatch(name_key(name)):
        return _NAMED_ID
    if levels >= _FEWEST_CONTACTS and _are_contacts(sample):
        return ID, "it holds addresses, phone numbers or UUIDs"
    distinct_share = levels / filled if filled >= _CELLS_TO_TELL else 0
    is_distinct = distinct_share > _NEARLY_ALL
    if (levels > _FEW_LEVELS or is_distinct) and (example := unread_quantity(sample)):
        reason = f"numbers written like {example!r} cannot be read; write them plainly to use it"
        return TEXT, reason
    if distinct_share > 0.5 and len(" ".join(sample).split()) >= _SENTENCE_WORDS * len(sample):
        return TEXT, SENTENCES
    if is_distinct:
        return ID, "nearly every value is different"
    may_name_cases = levels > _FEW_LEVELS and not _NAMES_A_TRAIT.search(name_key(name))
    if may_name_cases and column.rows_per_text() <= _ROWS_OF_A_CASE:
        return ID, "each value has a few rows, as a customer does; if not, give --categorical"
    return CATEGORY, ""


def _are_contacts(sample: list[str]) -> bool:
    return 2 * sum(bool(_CONTACT.fullmatch(text)) for text in sample) > len(sample)


def _kind_of_named_id(name: str, levels: int, filled: int) -> tuple[str, str]:
    """A plan_id with five values names a category; a customer_id never does."""
    if levels > min(_FEW_LEVELS, filled / 2) or _ENTITY_ID.fullmatch(name_key(name)):
        return _NAMED_ID
    return CATEGORY, ""
