"""What stands in for a user's function in a fit that was loaded without it."""

from typing import Any, NoReturn


class MissingFunction(ValueError):
    pass


class Absent:
    """Raises when it is put to any use."""

    def __init__(self, argument: str) -> None:
        self._argument = argument

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise MissingFunction(
            f"{self._argument}: this needs your own {self._argument}, which a file cannot hold; "
            f"hand it back with gj.load(path, {self._argument}=...)"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self()
