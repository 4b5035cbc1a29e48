"""Which split a folder or a list is, by its name."""

import re

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
_FILLERS = (
    "data|dataset|set|split|pairs|images?|imgs?|labels?|lists?|names|ids|files|txt|srd|a?istd|desoba|pcsrd|plus|v"
)
_WORD = re.compile(rf"(?:{_FILLERS})?({'|'.join(_SPLIT_WORDS)})(?:{_FILLERS})?")


def words(name: str) -> list[str]:
    """`SRD_TestSet2` is srd, test, set."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def splits_named(name: str) -> set[str]:
    return {_SPLIT_WORDS[match[1]] for word in words(name) if (match := _WORD.fullmatch(word))}


def split_of(name: str, loosely: bool = False) -> str | None:
    """`SRD_Test`, `test_data` and `TestLabel` are the test split. `test_real` is too, but only `loosely`."""
    telling = [word for word in words(name) if not re.fullmatch(_FILLERS, word)]
    named = splits_named(name)
    return named.pop() if len(named) == 1 and (loosely or _WORD.fullmatch(telling[-1])) else None
