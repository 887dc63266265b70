"""The error for bad input, and how commands report it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A file or an option is wrong. The message is one line that names it, the cause and the cure."""

    problems: Sequence[str] = ()  # all of them, if there are several

    @classmethod
    def of_several(cls, problems: Sequence[str]) -> "InputError":
        if len(problems) == 1:
            return cls(problems[0])
        error = cls(f"{len(problems)} problems. The first: {problems[0]}")
        error.problems = problems
        return error


def root_cause(error: BaseException) -> BaseException:
    """What MONAI wrapped in its own `RuntimeError`s."""
    while type(error) is RuntimeError and error.__cause__ is not None:
        error = error.__cause__
    return error


def describe(error: BaseException) -> str:
    """The error's message on one line."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).split()) or type(error).__name__


@contextmanager
def plain_errors() -> Iterator[None]:
    """Take bad input out of MONAI's wrappers. Anything else is a fault, and keeps its traceback."""
    try:
        yield
    except RuntimeError as error:
        cause = root_cause(error)
        if isinstance(cause, (InputError, OSError)):
            raise cause from cause.__cause__
        raise


@contextmanager
def exit_on_bad_input() -> Iterator[None]:
    """End the program with one line and a non-zero exit code. `SystemExit` passes through MONAI's wrappers."""
    try:
        with plain_errors():
            yield
    except (InputError, OSError) as error:
        problems = getattr(error, "problems", ())
        lines = [*problems, f"{len(problems)} problems, listed above."] if problems else [describe(error)]
        raise SystemExit("\n".join(f"error: {line}" for line in lines)) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
