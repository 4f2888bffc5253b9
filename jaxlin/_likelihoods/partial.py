r"""Cox's partial likelihood, by running sums over the rows in the order of their times.

The *risk set* of a time is the rows that were followed at least that long. With
$r_j = w_j e^{\eta_j}$, each event $k$ has one *term*, whose denominator is

$$D_k = (1 - f_k) \sum_{\text{at risk}} r_j + f_k \sum_{\text{survivors}} r_j.$$

The survivors are the risk set without the events at that time. Under Efron's ties, the $d$ events
of one time have $f = 0, 1/d, \dots, (d - 1)/d$, and each has their mean weight $c_k$. Under
Breslow's, $f = 0$, and $c_k$ is the event's own weight. The log partial likelihood is

$$\sum_i w_i\, \delta_i\, \eta_i - \sum_k c_k \log D_k.$$
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.matrix import batched_like
from jaxlin._data.precision import epsilon, float_dtype
from jaxlin._data.record import Record, static
from jaxlin._data.summation import running_sums
from jaxlin._run.control import mostly
from jaxlin._run.program import Program
from jaxlin._run.tracing import is_traced

MANY_ROWS = 512  # from which it pays to have fewer terms than rows, though that takes a program
NEVER = -1e30  # the log of 0, but with finite derivatives


def widest_range() -> float:
    """The most that `eta` may fall short of its largest value, for `exp` of the gap to be held."""
    return -0.9 * math.log(np.finfo(float_dtype()).tiny)


@dataclass(frozen=True, kw_only=True)
class RiskSets(Record):
    """Who is at risk when. It does not depend on the weights, and so serves every fold.

    The terms are in the order of their times. Any censored rows among them are only padding.

    Attributes:
        latest_first: The rows, in an order in which each risk set and its survivors come first.
        owners: Each term's row.
        at_risk: The size of each term's risk set, and so for `survivors`.
        first_tied: The first term at each term's time.
        reached: For each row, how many terms have it at risk, and so for `survived`.
        any_range: If not, an `eta` of extreme range gives NaN, and programs are smaller.
    """

    times: Float[Array, " rows"]
    events: Bool[Array, " rows"]
    latest_first: Int[Array, " rows"]
    owners: Int[Array, " terms"]
    at_risk: Int[Array, " terms"]
    survivors: Int[Array, " terms"]
    first_tied: Int[Array, " terms"]
    reached: Int[Array, " rows"]
    survived: Int[Array, " rows"]
    efron: bool = static()
    any_range: bool = static()

    @classmethod
    def of(cls, y: Float[Array, "rows 2"], ties: str) -> "RiskSets":
        n_terms = len(y)
        if n_terms >= MANY_ROWS and not is_traced(y):
            step = n_terms // 16
            n_terms = min(n_terms, step * (1 + int(np.count_nonzero(np.asarray(y)[:, 1])) // step))
        return _sort(n_terms, ties == "efron", y)

    def weighted(self, weights: Float[Array, " rows"]) -> "PartialLikelihood":
        own = at(jnp.where(self.events, weights, 0), self.owners)
        if not self.efron:
            return PartialLikelihood(self, weights, own, None)
        counted, tie = (own > 0).astype(float), self.first_tied
        sums = jax.ops.segment_sum(jnp.stack([own, counted], axis=1), tie, len(tie))
        total, count = at(sums, tie).T
        earlier, count = running_sums(counted), jnp.maximum(count, 1)
        fractions = counted * (earlier[:-1] - at(earlier, tie)) / count
        return PartialLikelihood(self, weights, counted * total / count, fractions)


@partial(Program, n_static=2)
def _sort(n_terms: int, efron: bool, y: Float[Array, "rows 2"]) -> RiskSets:
    times, events = jax.lax.stop_gradient(y[:, 0].astype(float)), y[:, 1] > 0
    n, order = len(y), jnp.lexsort((~events, times))
    places, ordered = jnp.arange(n), times[order]
    changes = ordered[1:] != ordered[:-1]
    start = jax.lax.cummax(jnp.where(jnp.append(True, changes), places, 0))
    stop = jax.lax.cummin(jnp.where(jnp.append(changes, True), places + 1, n), reverse=True)
    counts = jnp.append(0, jnp.cumsum(events[order]))
    before, through = counts[start], counts[stop]
    terms, back = jnp.argsort(~events[order])[:n_terms], jnp.argsort(order)
    numbers = {
        "latest_first": order[::-1],
        "owners": order[terms],
        "at_risk": (n - start)[terms],
        "survivors": (n - start - (through - before))[terms],
        "first_tied": jnp.minimum(before[terms], n_terms - 1),
        "reached": through[back],
        "survived": jnp.where(events, before[back], through[back]),
    }
    narrow = {name: each.astype(np.int32) for name, each in numbers.items()}
    return RiskSets(times=times, events=events, efron=efron, any_range=True, **narrow)


@dataclass(frozen=True)
class PartialLikelihood(Record):
    """The terms under one vector of weights. `counts` is $c$, and `fractions` is $f$, if not 0."""

    sets: RiskSets
    weights: Float[Array, " rows"]
    counts: Float[Array, " terms"]
    fractions: Float[Array, " terms"] | None

    def by_term(self, values: Float[Array, "rows ..."]) -> Float[Array, "terms ..."]:
        """The sums over the risk sets. Those of $r$ are $D$."""
        sums = running_sums(at(values, self.sets.latest_first))
        at_risk = at(sums, self.sets.at_risk)
        if self.fractions is None:
            return at_risk
        f = batched_like(self.fractions, values)
        return (1 - f) * at_risk + f * at(sums, self.sets.survivors)

    def by_row(self, values: Float[Array, "terms ..."]) -> Float[Array, "rows ..."]:
        """The transpose of `by_term`: each row's sum over the terms that have it at risk."""
        sets, sums = self.sets, running_sums(values)
        if self.fractions is None:
            return at(sums, sets.reached)
        own = (1 - batched_like(self.fractions, values)) * values
        of_events = sums[:-1].at[sets.first_tied].add(own, mode="promise_in_bounds")
        places = jnp.where(sets.events, len(sums) + sets.survived, sets.reached)
        return at(jnp.concatenate([sums, of_events]), places)

    def of_own_time(self, values: Float[Array, "terms ..."]) -> Float[Array, "rows ..."]:
        """For a row with an event, the sum over the terms of its time. Otherwise 0."""
        sums = jax.ops.segment_sum(values, self.sets.first_tied, len(values))
        return jnp.where(batched_like(self.sets.events, values), at(sums, self.sets.survived), 0)

    def mean_of_own_time(self, values: Float[Array, "terms ..."]) -> Float[Array, "rows ..."]:
        counts = batched_like(self.counts, values)
        total = self.of_own_time(counts)
        return self.of_own_time(counts * values) / jnp.where(total > 0, total, 1)

    @jax.jit  # traced once, for the gradient, the Hessian and the allowance for rounding
    def hazards(self, eta: Float[Array, "rows ..."]) -> "Hazards":
        weights, counts = (batched_like(each, eta) for each in (self.weights, self.counts))
        fixed = jax.lax.stop_gradient(eta)
        kept = jnp.where(weights > 0, fixed, -jnp.inf)
        top = jnp.broadcast_to(jnp.max(kept, axis=0, keepdims=True), eta.shape)
        narrow = jnp.all((weights == 0) | (top - fixed < widest_range()))
        # The branch stays in any case: it stops a fusion by XLA that costs a sixth more time.
        wide = (
            (lambda: _origins(self.sets, kept)) if self.sets.any_range else (lambda: top * jnp.nan)
        )
        origin = mostly(narrow, lambda: top, wide)
        relative = _exp(eta - origin)
        totals = jnp.where(counts > 0, self.by_term(weights * relative), 1)
        totals = jnp.where(totals > math.exp(-widest_range()), totals, jnp.nan)
        return Hazards(self, relative, totals, counts / totals)

    def log_denominators(self, eta: Float[Array, " rows"]) -> Float[Array, " terms"]:
        """By sums in logarithms, which take any `eta`. A term that does not count gets 0."""
        sets, f = self.sets, self.fractions
        logs = jnp.append(NEVER, at(eta + safe_log(self.weights), sets.latest_first))
        found = at(sums := jax.lax.cumlogsumexp(logs), sets.at_risk)
        if f is not None:
            found += jnp.log(1 - f + f * jnp.exp(at(sums, sets.survivors) - found))
        return jnp.where(self.counts > 0, found, 0)

    def log_likelihood(self, eta: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """Each row's part, whose weighted sum is the whole. A censored row has none."""
        own = eta - self.mean_of_own_time(self.log_denominators(eta))
        return jnp.where(self.sets.events & (self.weights > 0), own, 0)

    def gain_over(self, training: Self, eta: Float[Array, " rows"]) -> Float[Array, ""]:
        """This log likelihood less that of fewer rows, term by term so that nothing cancels."""
        kept, both = self.weights > 0, (self, training)
        eta -= jax.lax.stop_gradient(jnp.max(jnp.where(kept, eta, -jnp.inf)))

        def directly() -> list[Array]:
            relative = _exp(eta)
            totals = [each.by_term(each.weights * relative) for each in both]
            return [
                jnp.log(jnp.where(e.counts > 0, D, 1)) for e, D in zip(both, totals, strict=True)
            ]

        narrow = jnp.min(jnp.where(kept, eta, 0)) > -widest_range() / 2
        if self.sets.any_range:
            ours, theirs = mostly(narrow, directly, lambda: [e.log_denominators(eta) for e in both])
        else:
            ours, theirs = (jnp.where(narrow, each, jnp.nan) for each in directly())
        held_out = jnp.where(self.sets.events, self.weights - training.weights, 0)
        return held_out @ eta - jnp.sum(self.counts * ours - training.counts * theirs)

    def baseline(self, eta: Float[Array, " rows"]) -> "Baseline":
        sets, steps = self.sets, safe_log(self.counts) - self.log_denominators(eta)
        return Baseline(
            times=at(jnp.where(sets.events, sets.times, jnp.inf), sets.owners),
            log_hazard=jax.lax.cumlogsumexp(jnp.append(NEVER, steps)),
            follow_up=jnp.max(jnp.where(self.weights > 0, sets.times, 0)),
        )


@dataclass(frozen=True)
class Hazards(Record):
    """The terms at some `eta`. `relative` is only right in its ratios within a risk set.

    Attributes:
        relative: Each row's $e^\\eta$.
        totals: $D$. It is NaN where it has underflowed.
        steps: $c / D$, by which the baseline's cumulative hazard rises.
    """

    likelihood: PartialLikelihood
    relative: Float[Array, "rows ..."]
    totals: Float[Array, "terms ..."]
    steps: Float[Array, "terms ..."]

    @property
    def expected(self) -> Float[Array, "rows ..."]:
        """Each row's cumulative hazard at its own time."""
        return self.relative * self.likelihood.by_row(self.steps)

    def means(self, X: Float[Array, "rows columns"]) -> Float[Array, "terms columns"]:
        """Those of each risk set, under $r$."""
        weighted = (self.likelihood.weights * self.relative)[:, None] * X
        return self.likelihood.by_term(weighted) / self.totals[:, None]

    def accumulated(self, values: Float[Array, "terms columns"]) -> Float[Array, "rows columns"]:
        """Each row's integral of the terms' values over its own hazard."""
        return self.relative[:, None] * self.likelihood.by_row(self.steps[:, None] * values)


@dataclass(frozen=True, kw_only=True)
class Baseline(Record):
    """The cumulative hazard of a row whose `eta` is 0.

    Attributes:
        times: Those of the events, rising, and then `inf`.
        log_hazard: Its logarithm before the first, and from each on.
        follow_up: The last time of any training row.
    """

    times: Float[Array, " terms"]
    log_hazard: Float[Array, " terms+1"]
    follow_up: Float[Array, ""]

    def at(self, times: Float[Array, " times"]) -> Float[Array, " times"]:
        """The log cumulative hazard, with the events at those very times."""
        way = "compare_all" if len(times) <= 64 else "sort"
        return self.log_hazard[jnp.searchsorted(self.times, times, side="right", method=way)]


def _origins(sets: RiskSets, eta: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
    """What to subtract from each `eta`, where some rows lie far above all that outlast them.

    Those swamp the later rows in every term that they share. So the gap can shrink to the precision
    of a float without changing any, and the later rows' own terms then do not underflow.
    """
    highest = jax.lax.cummax(at(eta, sets.latest_first), axis=0)
    jumps = jnp.where(highest[:-1] > -jnp.inf, highest[1:] - highest[:-1], 0)
    excess = jnp.maximum(jumps + math.log(epsilon() / len(eta)), 0)
    later = jax.lax.cumsum(jnp.concatenate([excess, jnp.zeros_like(eta[:1])]), reverse=True)
    return jnp.zeros_like(eta).at[sets.latest_first].set(highest[-1:] - later)


def _exp(eta: Array) -> Array:
    """Only a row of weight 0 is above 0. If it overflowed, its weight times that would be NaN."""
    return jnp.exp(jnp.minimum(eta, 8))


def safe_log(values: Array) -> Array:
    return jnp.where(values > 0, jnp.log(jnp.where(values > 0, values, 1)), NEVER)


def at(values: Any, index: Int[Array, " places"]) -> Array:
    """`values[index]`. Plain indexing would first wrap negative numbers, in every pass."""
    return jnp.take(values, index, axis=0, mode="clip")
