"""The two forms that a class's operations can take.

Editors and type checkers cannot work out what `steps.operation` makes of a body. They read
`forms.pyi`, where `make stubs` spells out each method in each form. So that they find it first,
a class names its form before the class that has the bodies.
"""


class Blocking:
    """Makes a class's operations plain methods."""


class Awaiting:
    """Makes a class's operations coroutines."""
