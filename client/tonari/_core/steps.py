"""One body for a method's blocking and `async` forms.

The body is a generator that writes `reply = yield from backend.answer(...)`. At the bottom, a
backend yields whatever may have to be waited for. In a `Blocking` class that has already returned,
and its value is sent straight back. In an `Awaiting` class it is awaited first.
"""

import functools
import inspect
from collections.abc import Callable, Generator
from types import MethodType, NoneType
from typing import Any, TypeAlias, TypeVar, get_args

from tonari._core.forms import Awaiting

R = TypeVar("R")
Steps: TypeAlias = Generator[Any, Any, R]


def done(value: R) -> Steps[R]:
    """Gives the steps of something that needs no waiting."""
    yield from ()
    return value


def run(steps: Steps[R]) -> R:
    value = None
    try:
        while True:
            value = steps.send(value)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def run_async(steps: Steps[R], begun: Any = None) -> R:
    """Awaits each step. `begun` is what the steps first yielded, if they have been started."""
    try:
        awaitable = next(steps) if begun is None else begun
        while True:
            try:
                value = await awaitable
            except BaseException as error:
                awaitable = steps.throw(error)
            else:
                awaitable = steps.send(value)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class operation:  # noqa: N801 - a decorator, like property
    """Turns a body into a plain method or a coroutine, whichever its class wants."""

    def __init__(self, body: Callable[..., Steps[Any]]) -> None:
        @functools.wraps(body)
        def blocking(*args: Any, **kwargs: Any) -> Any:
            return run(body(*args, **kwargs))

        @functools.wraps(body)
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await run_async(body(*args, **kwargs))

        # help() must show what a caller gets, which is the value of the steps.
        signature = inspect.signature(body)
        returned = get_args(signature.return_annotation)[-1]
        returned = None if returned is NoneType else returned
        for function in (blocking, awaiting):
            function.__annotations__ = body.__annotations__ | {"return": returned}
            vars(function)["__signature__"] = signature.replace(return_annotation=returned)
        self._blocking, self._awaiting = blocking, awaiting

    def __get__(self, instance: object, owner: type) -> Any:
        function = self._awaiting if issubclass(owner, Awaiting) else self._blocking
        return function if instance is None else MethodType(function, instance)
