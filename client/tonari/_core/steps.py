"""One body for a method's blocking and `async` forms.

The body is a generator that writes `reply = yield from backend.answer(...)`. At the bottom, a
backend yields whatever may have to be waited for. In a `Blocking` class that has already returned,
and its value is sent straight back. In an `Awaiting` class it is awaited first.
"""

import functools
from collections.abc import Callable, Coroutine, Generator
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")
Steps: TypeAlias = Generator[Any, Any, R]


class Blocking:
    """Makes a class's operations plain methods."""


class Awaiting:
    """Makes a class's operations coroutines."""


def done(value: R) -> Steps[R]:
    """The steps of something that needs no waiting."""
    yield from ()
    return value


def run(steps: Steps[R]) -> R:
    value = None
    try:
        while True:
            value = steps.send(value)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def run_async(steps: Steps[R]) -> R:
    try:
        awaitable = next(steps)
        while True:
            try:
                value = await awaitable
            except BaseException as error:
                awaitable = steps.throw(error)
            else:
                awaitable = steps.send(value)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


class operation(Generic[P, R]):  # noqa: N801 - a decorator, like property
    """Turns a body into a plain method or a coroutine, whichever its class wants."""

    def __init__(self, body: Callable[Concatenate[Any, P], Steps[R]]) -> None:
        @functools.wraps(body)
        def blocking(*args: Any, **kwargs: Any) -> R:
            return run(body(*args, **kwargs))

        @functools.wraps(body)
        async def awaiting(*args: Any, **kwargs: Any) -> R:
            return await run_async(body(*args, **kwargs))

        self._blocking, self._awaiting = blocking, awaiting

    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[..., Any]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        function = self._awaiting if issubclass(owner, Awaiting) else self._blocking
        return function if instance is None else MethodType(function, instance)
