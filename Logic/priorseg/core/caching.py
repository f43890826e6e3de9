"""Remembering what was worked out from an object, for as long as that object lives."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any


def cached_per_object[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `functools.cache`, but results go when the first argument does. They must not refer to it."""
    results: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()

    @wraps(function)
    def cached(owner: Any, *arguments: Any) -> Any:
        known = results.setdefault(owner, {})
        if arguments not in known:
            known[arguments] = function(owner, *arguments)
        return known[arguments]

    return cached  # type: ignore[return-value]
