"""Information as a signed sum of entropies of sets of columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from itlearn._utils.arrays import Floats, Integers, Mask

GIVEN = -1
Value = TypeVar("Value", float, Floats)


@dataclass(frozen=True)
class VariableIndex:
    """The variable that each column of a matrix belongs to, or `GIVEN`."""

    variable_ids: Integers

    @classmethod
    def from_column_counts(cls, part_counts: Sequence[int], given_count: int) -> Self:
        """Index adjacent variables with these numbers of columns; the given ones come last."""
        return cls(np.repeat([*range(len(part_counts)), GIVEN], [*part_counts, given_count]))

    def __getitem__(self, columns: Integers | Mask) -> "VariableIndex":
        return VariableIndex(self.variable_ids[columns])

    @cached_property
    def given(self) -> Integers:
        """The indices of the conditioning columns."""
        return np.flatnonzero(self.variable_ids == GIVEN)

    @cached_property
    def parts(self) -> list[Integers]:
        """The column indices of each variable."""
        return [
            np.flatnonzero(self.variable_ids == part)
            for part in np.unique(self.variable_ids)
            if part >= 0
        ]

    @cached_property
    def terms(self) -> list[tuple[int, Integers]]:
        """The coefficients and columns of I(x1; ...; xm | z) = sum H(xi, z) - (m - 1) H(z) -
        H(all).
        """
        terms = [(1, np.append(part, self.given)) for part in self.parts]
        terms += [(1 - len(terms), self.given), (-1, np.arange(len(self.variable_ids)))]
        return [(coefficient, columns) for coefficient, columns in terms if len(columns)]

    def compute_information(self, entropy: Callable[[Integers], Value]) -> Value:
        """Combine `entropy(columns)`, a number or one term for each row, into the information."""
        total: Value = sum(coefficient * entropy(columns) for coefficient, columns in self.terms)  # type: ignore[assignment]
        return total
