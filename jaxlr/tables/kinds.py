"""What a column is, judged by its name and values and never by the labels."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables.dates import are_dates, are_days
from jaxlr.tables.frames import name_key, spread_sample
from jaxlr.tables.numbers import unread_quantity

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
_DATE_NAME = re.compile(
    r"( date| birthdate|datum|日期)$|^ (date|fecha|dob)( |$)| (created|updated|modified|deleted"
    r"|opened|closed|started|ended|joined|registered|signed up|cancell?ed|churned) (at|on)$"
)
# "balance_due_date" and "spend_to_date" are quantities, whatever their last word.
_QUANTITY_NAME = re.compile(
    r" (to|till?|until|since|by|per|before|after|from|as of|amount|amt|balance|total|sum|count"
    r"|value|price|cost|fee|salary|income|revenue|sales|spend|score|days|diff|gap|delta)\b"
    r"| (at|on) .*date$"
)
_A_DATE = DATE, "dates do not recur; name it under --features to use it as a number"
ONE_VALUE = "it has one value"
SENTENCES = "few of its sentences repeat"
_FEW_LEVELS = 50
_FEWEST_CASES = 20  # fewer addresses are a team's, not the customers'
_ROWS_OF_A_CASE = 15  # a person or a firm seldom has more rows, and a real category seldom fewer
# In a shorter table, distinct whole numbers in a narrow range are as likely a measurement.
_ROWS_TO_TELL = 30


def is_named_as_id(name: str) -> bool:
    return bool(_ENTITY_ID.fullmatch(name_key(name)) or _ANY_ID.search(name.strip()))


def _is_named_as_date(name: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().split()
    text = " " + " ".join(words)
    return bool(_DATE_NAME.search(text)) and not _QUANTITY_NAME.search(text)


def _count_distinct(values: np.ndarray, hosts: Hosts) -> int:
    values = np.unique(values)
    return len(np.unique(hosts.concatenate(values)) if hosts.many else values)


def _count_levels(cells: pa.Array, hosts: Hosts) -> int:
    texts = cells.unique().drop_null()
    if not hosts.many:
        return len(texts)
    # Hashes are exchanged, since free text would be most of the table.
    return _count_distinct(pd.util.hash_array(texts.to_numpy(False)), hosts)


def _rows_per_level(cells: pa.Array, hosts: Hosts) -> float:
    """How many rows share the level of an average row."""
    texts, rows = cells.drop_null().value_counts().flatten()
    hashes = hosts.concatenate(pd.util.hash_array(texts.to_numpy(False)))
    sizes = np.bincount(
        np.unique(hashes, return_inverse=True)[1], hosts.concatenate(rows.to_numpy())
    )
    return float(sizes @ sizes / sizes.sum())


def kind_of_numbers(
    name: str, values: np.ndarray, leads_headerless: bool, hosts: Hosts = ALONE
) -> tuple[str, str]:
    """The kind and, if that leaves the column out, the reason."""
    own = values[~np.isnan(values)]
    rows, filled, fractions = hosts.sum([len(values), len(own), (own != np.rint(own)).any()])
    if not filled:
        return CONSTANT, "it is empty"
    lows, highs = zip(
        *hosts.gather([own.min(initial=np.inf), own.max(initial=-np.inf)]), strict=True
    )
    low, high, complete = min(lows), max(highs), filled == rows
    if low == high and complete:
        return CONSTANT, ONE_VALUE
    if are_days(low, high) and _is_named_as_date(name):
        return _A_DATE
    if fractions:
        return NUMBER, ""
    if is_named_as_id(name):
        return _kind_of_named_id(name, _count_distinct(own, hosts), filled)
    if complete and rows >= _ROWS_TO_TELL:
        # Twice the row count allows for rows removed after they were numbered.
        counts_rows = rows - 1 <= high - low < 2 * rows
        is_key = leads_headerless and low >= 1000
        if (counts_rows or is_key) and _count_distinct(own, hosts) == rows:
            return ID, "it numbers the rows"
    return NUMBER, ""


def kind_of_text(name: str, cells: pa.Array, hosts: Hosts = ALONE) -> tuple[str, str]:
    """The kind and, if that leaves the column out, the reason."""
    sample = spread_sample(cells, hosts=hosts)
    if is_named_as_id(name) and len(set(sample)) > _FEW_LEVELS:  # Spares counting them all.
        return ID, "its name says so"
    levels = _count_levels(cells, hosts)
    filled, blanks = hosts.sum([len(cells) - cells.null_count, cells.null_count])
    if levels + bool(blanks) <= 1:
        return CONSTANT, ONE_VALUE if filled else "it is empty"
    if is_named_as_id(name):
        return _kind_of_named_id(name, levels, filled)
    if are_dates(sample):
        return _A_DATE
    if levels > _FEW_LEVELS and _NAMES_A_PARTY.fullmatch(name_key(name)):
        return ID, "its name says so"
    if (
        levels >= _FEWEST_CASES
        and sum(map(bool, map(_CONTACT.fullmatch, sample))) > len(sample) / 2
    ):
        return ID, "it holds addresses, phone numbers or UUIDs"
    is_distinct = filled >= 10 and levels > 0.9 * filled
    if (levels > _FEW_LEVELS or is_distinct) and (example := unread_quantity(sample)):
        return (
            TEXT,
            f"numbers written like {example!r} cannot be read; write them plainly to use it",
        )
    if filled >= 10 and levels > filled / 2 and len(" ".join(sample).split()) >= 4 * len(sample):
        return TEXT, SENTENCES
    if is_distinct:
        return ID, "nearly every value is different"
    may_name_cases = levels > _FEW_LEVELS and not _NAMES_A_TRAIT.search(name_key(name))
    if may_name_cases and _rows_per_level(cells, hosts) <= _ROWS_OF_A_CASE:
        return ID, "each value has a few rows, as a customer does; if not, give --categorical"
    return CATEGORY, ""


def _kind_of_named_id(name: str, levels: int, filled: int) -> tuple[str, str]:
    """A plan_id with five values names a category; a customer_id never does."""
    if levels > min(_FEW_LEVELS, filled / 2) or _ENTITY_ID.fullmatch(name_key(name)):
        return ID, "its name says so"
    return CATEGORY, ""
