"""The queue's search."""

import re
from collections.abc import Iterable

_DENIAL = re.compile(r"\bnot \w+")
_TERM = re.compile(r"\bnot \S+|\S+")


def matches(search: str, names: Iterable[str], labels: Iterable[str] = ()) -> bool:
    """Whether every word typed is part of a name, or starts a word of a label. Case does not matter.

    A label that denies a word does not hold it: "calibrated" finds neither "not calibrated" nor "uncalibrated".
    """
    terms = _TERM.findall(" ".join(search.casefold().split()))
    if not terms:
        return True
    named, labelled = "\n".join(names).casefold(), "\n".join(labels).casefold()
    affirmed = _DENIAL.sub("not", labelled)

    def found(term: str) -> bool:
        in_label = re.search(rf"(?<!\w){re.escape(term)}", labelled if " " in term else affirmed)
        return bool(in_label) or all(word in named for word in term.split())

    return all(map(found, terms))
