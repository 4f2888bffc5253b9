r"""Ridge regression's folds in closed form, from one decomposition that serves every penalty.

Let $Z = U S V^\top$ be the rows, centred and multiplied by the roots of their weights, and $z$ the
response, treated alike. With $\lambda$ the penalty times the dispersion, the residuals are $G z$:

$$G = U\, \mathrm{diag}\big(\lambda / (s^2 + \lambda)\big)\, U^\top + R,$$

where $R$ projects on what neither $U$ nor the intercept spans. A fold $F$ has the held-out
residuals $G_{FF}^{-1} (G z)_F$. For wide rows $R$ is 0, so nothing cancels as 1 - leverage would.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.precision import epsilon, float_dtype
from jaxlin._data.record import Record, static
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.family_loss import Responses
from jaxlin._glm.shapes import MAX_RANK
from jaxlin._glm.specification import Specification
from jaxlin._run.device import on_cpu, scaled
from jaxlin._run.program import Program
from jaxlin._run.threads import blas_threads_for
from jaxlin._run.tracing import namespace, runs_traced

PERTURBATION = 4  # epsilons of Z's norm, by which the decomposition may change it


@dataclass(frozen=True, kw_only=True)
class Spectrum(Record):
    """$U$ and $s$, for one set of weights.

    Attributes:
        constant: The intercept's direction, of length 1; or zeros.
        complete: Whether $R$ is 0.
        rounding: The relative change in $Z$ that the decomposition may have made.
    """

    vectors: Float[Any, "rows rank"]
    values: Float[Array, " rank"]
    constant: Float[Array, " rows"]
    complete: bool = static()
    rounding: float = static()

    @classmethod
    def of(cls, X: Any, weights: Any, *, intercept: bool) -> "Spectrum":
        """Decompose dense rows. On a CPU, concrete ones are in float64, and compile nothing."""
        if not on_cpu() or runs_traced(X, weights):
            return _decompose_on_device(intercept, X, weights)
        with blas_threads_for(min(X.shape)):
            return _decompose(intercept, np.asarray(X, np.float64), np.asarray(weights, np.float64))

    def serves(self, ridge: Any) -> Any:
        """Not if rounding in the largest columns would show, as it can in mixed units."""
        xp = namespace(self, ridge)
        values = xp.asarray(self.values, float)
        # The change in Z, beside the smallest scale that the penalty leaves in play.
        most = self.rounding**0.6  # 1e-9 in float64
        return self.rounding * values[0] < most * xp.sqrt(values[-1] ** 2 + ridge)


def _decompose(intercept: bool, X: Any, weights: Any) -> Spectrum:
    xp = namespace(X, weights)
    roots = xp.sqrt(weights)
    constant = intercept * roots / xp.linalg.norm(roots)
    # This reflection turns the intercept's direction into the first row's, which is dropped.
    normal = xp.append(constant[0] + intercept, constant[1:]) / xp.sqrt(1 + constant[0])

    def reflected(rows: Any) -> Any:
        return rows - xp.outer(normal, normal @ rows)

    Z = reflected(roots[:, None] * (X - intercept * X[xp.argmax(roots)][None]))[int(intercept) :]
    if Z.shape[1] > Z.shape[0]:
        Z = xp.linalg.qr(Z.T, mode="r").T
    vectors, values, _ = xp.linalg.svd(Z, full_matrices=False)
    return Spectrum(
        vectors=reflected(xp.pad(vectors, ((int(intercept), 0), (0, 0)))).astype(float_dtype()),
        values=values.astype(float_dtype()),
        constant=constant.astype(float_dtype()),
        complete=len(values) == len(Z),
        rounding=PERTURBATION * float(np.finfo(Z.dtype).eps),
    )


_decompose_on_device = Program(_decompose, n_static=1)


@dataclass(frozen=True, kw_only=True)
class Spectral(Stage):
    """The closed form. It keeps no params, and has no derivatives. Amounts are in the loss's units.

    Attributes:
        shrunk: The eigenvalues of G along U.
        direct: With `along`, it gives the residuals G z as `direct + U @ along`.
        noise: An allowance for rounding in each residual.
        relative_noise: One for rounding in an entry of G.
        most: At least the size of any residual, and any `noise`.
    """

    spec: Specification
    spectrum: Spectrum
    shrunk: Float[Array, " rank"]
    direct: Float[Array, " rows"]
    along: Float[Array, " rank"]
    noise: Float[Array, " rows"]
    relative_noise: Float[Array, ""]
    most: tuple[Float[Array, ""], Float[Array, ""]]

    route = Route.SPECTRAL

    @classmethod
    def prepare(cls, task: Task, spec: Specification, spectrum: Spectrum) -> Self:
        return cls(task, spec=spec, spectrum=spectrum, **_fit_all_rows(spec, task.data, spectrum))

    def takes(self, width: int) -> bool:
        return width <= MAX_RANK

    def sizes(self, width: int) -> Sizes:
        block = max(1, scaled(BLOCK_NUMBERS) // (16 * width * max(width, len(self.shrunk))))
        return Sizes(block, 16 * block)

    def solve(self, members: Int[Array, "folds width"]) -> Outcome:
        return self._outcome(partial(take_rows, index=members))

    def solve_each_row(self) -> Outcome:
        """Of all folds of one row, in order. Under `vmap`, gathering would be most of the work."""
        found = self._outcome(lambda rows: rows[:, None])
        return Outcome(found.values[:, 0], found.error_bound[:, 0], found.status, params=None)

    def proves_each_row(self) -> Bool[Array, ""]:
        """True only if `solve_each_row` proves all folds. It makes no pass for each penalty."""
        data, unit, (residual, noise) = self.task.data, _responses(self.spec).unit, self.most
        inverse = jnp.abs(self._inverse(lambda rows: rows[:, None])).max()
        magnified = inverse / jnp.sqrt(data.weights.min())
        error = magnified * (noise + (self.relative_noise * inverse + 3 * epsilon()) * residual)
        return error + epsilon() * jnp.abs(data.y).max() / unit <= self.task.solver.tol

    def _outcome(self, take: Callable[[Array], Array]) -> Outcome:
        """`take` gives the folds' parts of an array that has the rows first."""
        data, unit = self.task.data, _responses(self.spec).unit
        inverse, roots = self._inverse(take), jnp.sqrt(take(data.weights))
        fitted = take(self.direct) + jnp.tensordot(self.along, take(self.spectrum.vectors), (0, 2))
        held_out = jnp.sum(inverse * fitted[:, None], axis=2)
        moved = self.relative_noise * jnp.sum(jnp.abs(held_out), axis=1, keepdims=True)
        noise = take(self.noise) + moved
        errors = jnp.sum(jnp.abs(inverse) * noise[:, None], axis=2)
        residuals, errors = (jnp.where(roots > 0, each / roots, 0) for each in (held_out, errors))
        values = take(data.y) - unit * residuals
        errors += epsilon() * (jnp.abs(values) / (2 * unit) + 2 * jnp.abs(residuals))  # their own
        proven = errors <= self.task.solver.tol
        return Outcome(
            values=values[..., None],
            error_bound=jnp.where(proven, unit * errors, jnp.inf),
            status=jnp.zeros(len(values), np.int32),
            params=None,
            pending=~proven.all(axis=1),
        )

    def _inverse(self, take: Callable[[Array], Array]) -> Float[Array, "folds width width"]:
        """The inverse of each fold's part of G. Padding gets a row of the identity."""
        U, constant = take(self.spectrum.vectors), take(self.spectrum.constant)
        eye = jnp.eye(U.shape[1])[None]
        if self.spectrum.complete:
            along, rest = self.shrunk, eye * (take(self.task.data.weights) == 0)[..., None]
        else:
            along, rest = self.shrunk - 1, eye - constant[:, :, None] * constant[:, None, :]
        if U.shape[1] == 1:  # XLA would loop over a batch of products this small
            return 1 / (rest + (U**2 @ along)[..., None])
        return jnp.linalg.inv(rest + (U * along[None, None]) @ U.mT)


def ridge_of(l2: Any, family: Any) -> Any:
    r"""$\lambda$."""
    return l2 * family.dispersion


def _responses(spec: Specification) -> Responses:
    assert isinstance(spec.likelihood, Responses)
    return spec.likelihood


@Program
def _fit_all_rows(spec: Specification, data: Data, spectrum: Spectrum) -> dict[str, Any]:
    responses, U, s = _responses(spec), spectrum.vectors, spectrum.values
    y = data.y if data.offset is None else data.y - data.offset
    z = jnp.sqrt(data.weights) * (y - spec.intercept * y[jnp.argmax(data.weights)]) / responses.unit
    z -= spectrum.constant * (spectrum.constant @ z)
    ridge, along = ridge_of(spec.penalty.l2, responses.family), z @ U
    shrunk, solving = ridge / (s**2 + ridge), s / (s**2 + ridge)
    outside = 0.0 if spectrum.complete else jnp.abs(z @ z - along @ along) + epsilon() * (z @ z)
    length = jnp.sqrt(outside + jnp.sum((shrunk * along) ** 2))  # of G z

    # To first order, an error E in Z changes G by G·E·Z⁺ and its transpose, where the ridge's
    # pseudo-inverse Z⁺ has the singular values `solving`. The rest is the sums' own rounding.
    largest = jnp.max(shrunk) if spectrum.complete else 1.0
    error, inverse = spectrum.rounding * s[0], jnp.max(solving)
    coef = jnp.linalg.norm(solving * along)
    passed_on = error * (largest * coef + inverse * length)
    summed = jnp.abs(z) + jnp.linalg.norm(U, axis=1) * jnp.linalg.norm(z)
    return {
        "shrunk": shrunk,
        "direct": 0 * z if spectrum.complete else z,
        "along": (shrunk if spectrum.complete else shrunk - 1) * along,
        "noise": passed_on + 8 * epsilon() * largest * summed,
        "most": (length, passed_on + 8 * epsilon() * largest * summed.max()),
        "relative_noise": largest * (2 * error * inverse + 8 * epsilon()),
    }
