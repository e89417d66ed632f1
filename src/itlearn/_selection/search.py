"""Forward selection of columns, and of pairs of columns, by their evidence given the selected."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from itlearn._data.columns import Column
from itlearn._selection.likelihoods import make_likelihood
from itlearn._selection.model import AdditiveModel
from itlearn._selection.terms import (
    N_INTERACTION_FUNCTIONS,
    Term,
    concatenate_terms,
    make_interaction_term,
    make_main_term,
)
from itlearn._utils.arrays import Floats, Integers, Mask
from itlearn._utils.threads import map_in_threads

MAX_PAIRED_COLUMNS = 1000
_N_SHORTLISTED_PAIRS = 5  # of each kind: with two, one or none of the columns selected
_MAX_BASIS_FUNCTIONS = 600  # beyond this, interactions among selected columns are not added
# A column whose variance the selected ones nearly explain needs a substantial gain.
_MAX_COPY_UNEXPLAINED, _MIN_COPY_GAIN_NATS = 0.05, 0.02
# Under the null, a Bayes factor exceeds t with a probability of about this constant over t.
_BAYES_FACTOR_TAIL = 0.1
_RELEVANCE_EXPONENT, _N_RELEVANCE_STEPS = 2.0, 3

Ranking = Callable[[list[int], Mask], int]
"""Maps the selected indices and a mask of eligible columns to the index of the next."""


class Move(NamedTuple):
    """A column or a pair to add. `evidence` is its log Bayes factor less that of significance."""

    indices: tuple[int, ...]
    evidence: float


class Candidates:
    """The screening terms of all columns, which several targets can share."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns
        terms = list(map_in_threads(lambda column: make_main_term(column, True), columns))
        self.stacked, self.starts = concatenate_terms(terms)
        self.terms = [
            Term(self.stacked.functions[start : start + len(term.functions)], term.prior_variances)
            for start, term in zip(self.starts, terms, strict=True)
        ]
        self.is_constant = np.array([np.abs(term.functions[0]).max() < 1e-3 for term in terms])


class ForwardSearch:
    """The state of a greedy search. `alpha` is the chance that a step adds an irrelevant column."""

    def __init__(self, candidates: Candidates, target: Column, alpha: float) -> None:
        self.candidates, self.n_samples = candidates, len(target.values)
        self.selected: list[int] = []
        self.terms: dict[tuple[int, ...], Term] = {}
        self.model = AdditiveModel(make_likelihood(target), self.n_samples, [])
        self._log_threshold = math.log(_BAYES_FACTOR_TAIL / alpha)

    def iter_steps(self, n_columns: int | None, ranking: Ranking | None = None) -> Iterator[None]:
        """Yield before each column is added, and at the end, with `model` fitted to `selected`.

        The search ends at `n_columns` or, if that is None, when no evidence is significant.
        """
        max_columns, may_refine = n_columns or len(self.candidates.columns), False
        relevances: list[Floats] = []
        while (n_free := max_columns - len(self.selected)) > 0:
            evidence, is_copy = self._score_columns()
            pairs = [move for move in self._score_pairs(evidence, is_copy) if move.evidence > 0]
            # Evidence given many columns is noisy, so it is shrunk towards that given a few.
            if len(relevances) < _N_RELEVANCE_STEPS:
                relevances.append(np.log1p(np.maximum(evidence, 0)))
            log_priors = _RELEVANCE_EXPONENT * np.mean(relevances, axis=0) if n_columns else 0
            best = int((evidence + log_priors).argmax())
            moves = [Move((best,), evidence[best])]
            moves += [move for move in pairs if 0 < self._count_new(move) <= n_free]
            move = max(moves, key=lambda move: move.evidence / self._count_new(move))
            # A column can stand in for an interaction of the selected ones, so those come first.
            refinements = [m.indices for m in pairs if not self._count_new(m)]
            if may_refine and any(
                m.evidence > move.evidence / 2 for m in pairs if m.indices in refinements
            ):
                self._add_terms(refinements)
                may_refine = False
                continue
            if n_columns is None and not any(move.evidence > 0 for move in moves):
                break
            if ranking:
                is_eligible = evidence > (0 if n_columns is None else -np.inf)
                is_eligible[[index for move in moves[1:] for index in move.indices]] = True
                is_eligible[self.selected] = False
                move = Move((ranking(self.selected, is_eligible),), 0.0)
            new_indices = sorted(set(move.indices) - {*self.selected}, key=lambda i: -evidence[i])
            for index in new_indices:
                yield
                self.selected.append(index)
                is_pair_complete = len(move.indices) == 2 and index == new_indices[-1]
                self._add_terms([(index,), *[move.indices] * is_pair_complete, *refinements])
            may_refine = True
        yield

    def keep_columns(self, indices: list[int]) -> None:
        """Refit the model without the selected columns that are not in `indices`."""
        if indices != self.selected:
            self.selected = indices
            self.terms = {key: term for key, term in self.terms.items() if set(key) <= set(indices)}
            self.model = AdditiveModel(
                self.model.likelihood, self.n_samples, [*self.terms.values()]
            )

    def compute_loss_without(self, index: int) -> float:
        """Return the fall in held-out log-likelihood when one selected column is removed."""
        terms = [term for indices, term in self.terms.items() if index not in indices]
        reduced = AdditiveModel(self.model.likelihood, self.n_samples, terms)
        held_out = self.model.compute_held_out_log_likelihood()
        return held_out - reduced.compute_held_out_log_likelihood()

    def _count_new(self, move: Move) -> int:
        return sum(index not in self.selected for index in move.indices)

    def _add_terms(self, keys: list[tuple[int, ...]]) -> None:
        """Refit the model with a term for each column or pair of columns in `keys`."""
        for key in keys:
            if len(key) == 1:
                self.terms[key] = make_main_term(self.candidates.columns[key[0]], False)
            else:
                self.terms[key] = self._make_interaction(key)
        terms = list(self.terms.values())
        self.model = AdditiveModel(self.model.likelihood, self.n_samples, terms, self.model)

    def _make_interaction(self, indices: tuple[int, ...]) -> Term:
        return make_interaction_term(*(self.candidates.terms[index] for index in indices))

    def _score_columns(self) -> tuple[Floats, Mask]:
        """Return each column's evidence, and whether it is a near copy of the selected ones."""
        candidates = self.candidates
        evidence, unexplained = self.model.score_terms(candidates.stacked, candidates.starts)
        evidence -= self._log_threshold + math.log(len(evidence))
        is_copy = (unexplained < _MAX_COPY_UNEXPLAINED) | candidates.is_constant
        is_copy[self.selected] = False
        is_last = is_copy & (evidence < _MIN_COPY_GAIN_NATS * self.n_samples)
        evidence[is_last] = unexplained[is_last] - 1e6 * (1 + candidates.is_constant[is_last])
        evidence[self.selected] = -np.inf
        return evidence, is_copy

    def _score_pairs(self, evidence: Floats, is_copy: Mask) -> list[Move]:
        """Return the most promising interactions of each kind, with their evidence."""
        free = np.argsort(-evidence, kind="stable")[: len(evidence) - len(self.selected)]
        indices = np.append(self.selected, free[~is_copy[free]][:MAX_PAIRED_COLUMNS]).astype(
            np.intp
        )
        if len(indices) < 2:
            return []
        first, second = np.triu_indices(len(indices), 1)
        strengths = self._screen_pairs(indices)[first, second]
        n_new = (first >= len(self.selected)).astype(int) + (second >= len(self.selected))
        pairs, log_counts = [], []
        for kind in range(len(self.model.basis) > _MAX_BASIS_FUNCTIONS, 3):
            members = np.flatnonzero(n_new == kind)
            if len(members) > _N_SHORTLISTED_PAIRS:
                best = np.argpartition(-strengths[members], _N_SHORTLISTED_PAIRS)
                shortlist = members[best[:_N_SHORTLISTED_PAIRS]]
            else:
                shortlist = members
            for member in shortlist:
                pair = tuple(sorted((int(indices[first[member]]), int(indices[second[member]]))))
                if pair not in self.terms:
                    pairs.append(pair)
                    # A pair is never easier to accept than a single column.
                    log_counts.append(math.log(2 * max(len(members), len(evidence))))
        if not pairs:
            return []
        scores, _ = self.model.score_terms(
            *concatenate_terms([*map(self._make_interaction, pairs)])
        )
        return list(map(Move, pairs, scores - log_counts - self._log_threshold))

    def _screen_pairs(self, indices: Integers) -> Floats:
        """Return the squared covariance of the gradient with the products of each two columns."""
        terms = [
            self.candidates.terms[index].truncate(N_INTERACTION_FUNCTIONS) for index in indices
        ]
        (functions, priors), starts = concatenate_terms(terms)
        gradient = self.model.gradient / np.sqrt(self.model.information.mean(axis=1, keepdims=True))
        if len(gradient) > 2:
            gradient = np.linalg.eigh(gradient @ gradient.T)[1][:, -2:].T @ gradient
        else:
            gradient = gradient[:1]
        squares = sum(
            map_in_threads(lambda row: np.square(functions * row @ functions.T), gradient)
        )
        weighted = squares * np.sqrt(np.outer(priors, priors))
        return np.add.reduceat(np.add.reduceat(weighted, starts, axis=0), starts, axis=1)
