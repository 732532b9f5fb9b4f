"""Failures and warnings, as the page tells them to someone who has typed no command."""

import errno
import os
import re

from ncedge.errors import describe

# Libraries pass these on in errors of their own, so only the system's words are left to know them by.
_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_IN_THE_PAGE = {"with --piece": "under Mark", "set --roi": "draw a region under Mark"}
_OPTION_ADVICE = re.compile(r"[.;] [^.;]*(?<!\S)--[a-z][^.;]*")


def in_plain_words(error: BaseException) -> str:
    if any(words in str(error) for words in _FULL):
        return "the disk is full. Make room on it and try again. Nothing was lost."
    return describe(error)


def without_options(message: str) -> str:
    """Leaves out the clauses that advise an option of a command, unless the page has the same."""
    for option, step in _IN_THE_PAGE.items():
        message = message.replace(option, step)
    return _OPTION_ADVICE.sub("", message)
