"""Hyperparameters as class attributes, each with its default, limits and search range."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar, overload

from numpy.random import RandomState

from pmdg.errors import PmdgError, match_name
from pmdg.settings import convert

T = TypeVar("T")

SMALL_DATASETS = ("RotatedMNIST", "ColoredMNIST", "Debug28")


class Search(Protocol):
    def draw(self, random: RandomState) -> Any: ...


@dataclass(frozen=True)
class Uniform:
    """A search range that is uniform from `low` to `high`, as in `Uniform(0.5, 0.99)`."""

    low: float
    high: float

    def draw(self, random: RandomState) -> float:
        return random.uniform(self.low, self.high)

    def __str__(self) -> str:
        return f"U({self.low:g}, {self.high:g})"


@dataclass(frozen=True)
class LogUniform:
    """A search range that is uniform in the exponent.

    Parameters
    ----------
    low, high
        The smallest and the largest exponent.
    base
        The number that is raised to it.

    Examples
    --------
    >>> print(LogUniform(-5, -3))
    10^U(-5, -3)
    """

    low: float
    high: float
    base: int = 10

    def draw(self, random: RandomState) -> float:
        return self.base ** random.uniform(self.low, self.high)

    def __str__(self) -> str:
        return f"{self.base}^{Uniform(self.low, self.high)}"


class Choice:
    """A search range of equally likely `options`, as in `Choice(0, 0.1, 0.5)`."""

    def __init__(self, *options: Any) -> None:
        self.options = options

    def draw(self, random: RandomState) -> Any:
        return self.options[random.choice(len(self.options))]

    def __str__(self) -> str:
        return "{" + ", ".join(map(str, self.options)) + "}"


@dataclass(eq=False)
class Hparam(Generic[T]):
    """Declares a hyperparameter as a class attribute. On an instance, the attribute is its value.

    A trailing underscore is dropped from the name, so `lambda_` declares `lambda`.

    Parameters
    ----------
    default
        The default value. Given values are converted to its type.
    search
        The distribution for random search: `Uniform`, `LogUniform` or `Choice`. None keeps the default.
    on
        Maps tuples of dataset names to another default and distribution.
    follows
        Another hyperparameter, whose value this one takes if only the other is given.
    warm_up
        Whether this is the step at which a phase begins, such as a penalty's full weight.
    rounding
        How a draw becomes a whole number.
    least, above, most, below
        Limits on a number: ≥, >, ≤ and <. By default it must not be negative.
    choices
        The allowed values of a string.

    Examples
    --------
    >>> from pmdg.algorithms import Objective
    >>> class Penalised(Objective):
    ...     weight = Hparam(1.0, LogUniform(-1, 1), most=100)
    >>> Penalised().weight, Penalised(weight=3).weight
    (1.0, 3.0)
    """

    default: T
    search: Search | None = None
    _: KW_ONLY
    on: Mapping[tuple[str, ...], tuple[T, Search | None]] = field(default_factory=dict)
    follows: str | None = None
    warm_up: bool = False
    rounding: Callable[[float], int] = int
    least: float | None = 0
    above: float | None = None
    most: float | None = None
    below: float | None = None
    choices: tuple[str, ...] = ()

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.name = attribute.removesuffix("_")

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else instance.hparams[self.name]

    def pick(self, dataset: str, random: RandomState | None) -> T:
        """The default for `dataset` or, given `random`, a draw from its search range."""
        special = (variant for datasets, variant in self.on.items() if dataset in datasets)
        default, search = next(special, (self.default, self.search))
        if random is None or search is None:
            return default
        drawn = search.draw(random)
        return self.checked(self.rounding(drawn) if type(self.default) is int else drawn)

    def checked(self, value: Any) -> T:
        value = convert(value, type(self.default), self.name)
        if self.choices:
            value = match_name(value, self.choices, self.name)
        if type(value) in (int, float):
            for words, holds, limit in (
                ("above", operator.gt, self.above),
                ("at least", operator.ge, self.least),
                ("below", operator.lt, self.below),
                ("at most", operator.le, self.most),
            ):
                if limit is not None and not holds(value, limit):
                    raise PmdgError(f"{self.name} must be {words} {limit:,}, not {value:,}.")
        return value


def declared(*classes: type) -> dict[str, Hparam[Any]]:
    """The hyperparameters of `classes` by name, inherited ones first."""
    return {
        member.name: member
        for cls in classes
        for ancestor in reversed(cls.__mro__)
        for member in vars(ancestor).values()
        if isinstance(member, Hparam)
    }


def complete(
    hparams: Mapping[str, Hparam[Any]],
    given: Mapping[str, Any],
    owner: str,
    fallback: Callable[[Hparam[Any]], Any] = operator.attrgetter("default"),
) -> dict[str, Any]:
    """A value for each of `hparams`: the one `given`, checked, or else its `fallback`."""
    by_name = {match_name(name, hparams, f"{owner} hyperparameter"): value for name, value in given.items()}
    values = {}
    for name, hparam in hparams.items():
        source = name if name in by_name else hparam.follows
        values[name] = hparam.checked(by_name[source]) if source in by_name else fallback(hparam)
    return values
