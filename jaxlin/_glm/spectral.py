r"""Ridge regression's folds in closed form, from one decomposition that serves every penalty.

Let $Z = U S V^\top$ be the rows, centred and multiplied by the roots of their weights, and $z$ the
response, treated alike. With $\lambda$ the penalty times the dispersion, the residuals are $G z$:

$$G = U\, \mathrm{diag}\big(\lambda / (s^2 + \lambda)\big)\, U^\top + R,$$

where $R$ projects on what neither $U$ nor the intercept spans. A fold $F$ has the held-out
residuals $G_{FF}^{-1} (G z)_F$. For wide rows $R$ is 0, so nothing cancels as 1 - leverage would.
"""

from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, Int

from jaxlin._data.data import Data
from jaxlin._data.matrix import take_rows
from jaxlin._data.memory import scaled
from jaxlin._data.precision import epsilon, float_dtype
from jaxlin._data.record import Record, static
from jaxlin._engine.refits import BLOCK_NUMBERS
from jaxlin._engine.route import Route
from jaxlin._engine.stage import Sizes, Stage
from jaxlin._engine.task import Outcome, Task
from jaxlin._glm.family_loss import Responses
from jaxlin._glm.shapes import MAX_RANK
from jaxlin._glm.specification import Specification
from jaxlin._run.program import Program
from jaxlin._run.threads import blas_threads_for

PERTURBATION = 4 * float(np.finfo(np.float64).eps)  # of Z by the decomposition, beside its norm
LOST = 1e-9  # the most that this may be of the smallest scale that a penalty leaves in play


@dataclass(frozen=True, kw_only=True)
class Spectrum(Record):
    """$U$ and $s$, for one set of weights.

    Attributes:
        constant: The intercept's direction, of length 1; or zeros.
        complete: Whether $R$ is 0.
    """

    vectors: Float[Any, "rows rank"]
    values: Float[Array, " rank"]
    constant: Float[Array, " rows"]
    complete: bool = static()

    @classmethod
    def of(cls, X: Any, weights: Any, *, intercept: bool) -> Self:
        """Decompose concrete dense rows of positive weight, in float64."""
        X, roots = np.asarray(X, np.float64), np.sqrt(np.asarray(weights, np.float64))
        constant = intercept * roots / np.linalg.norm(roots)
        # This reflection turns the intercept's direction into the first row's, which is dropped.
        normal = np.append(constant[0] + intercept, constant[1:]) / np.sqrt(1 + constant[0])

        def reflected(rows: np.ndarray) -> np.ndarray:
            return rows - np.outer(normal, normal @ rows)

        with blas_threads_for(min(X.shape)):
            Z = reflected(roots[:, None] * (X - intercept * X[np.argmax(roots)]))[int(intercept) :]
            if Z.shape[1] > Z.shape[0]:
                Z = np.asarray(np.linalg.qr(Z.T, mode="r")).T
            vectors, values, _ = scipy.linalg.svd(Z, full_matrices=False, check_finite=False)
            vectors = reflected(np.pad(vectors, ((int(intercept), 0), (0, 0))))
        return cls(
            vectors=vectors.astype(float_dtype()),
            values=values.astype(float_dtype()),
            constant=constant.astype(float_dtype()),
            complete=len(values) == len(Z),
        )

    def serves(self, ridge: float) -> bool:
        """Not if rounding in the largest columns would show, as it can in mixed units."""
        values = np.asarray(self.values, np.float64)
        return bool(PERTURBATION * values[0] < LOST * np.sqrt(values[-1] ** 2 + ridge))


@dataclass(frozen=True, kw_only=True)
class Spectral(Stage):
    """The closed form. It keeps no params, and has no derivatives. Amounts are in the loss's units.

    Attributes:
        shrunk: The eigenvalues of G along U.
        residuals: G z.
        noise: An allowance for rounding in each of those.
        relative_noise: One for rounding in an entry of G.
    """

    spec: Specification
    spectrum: Spectrum
    shrunk: Float[Array, " rank"]
    residuals: Float[Array, " rows"]
    noise: Float[Array, " rows"]
    relative_noise: Float[Array, ""]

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
        data, unit = self.task.data, _responses(self.spec).unit
        inverse, roots = self._inverse(members), jnp.sqrt(take_rows(data.weights, members))
        held_out = jnp.sum(inverse * take_rows(self.residuals, members)[:, None], axis=2)
        moved = self.relative_noise * jnp.sum(jnp.abs(held_out), axis=1, keepdims=True)
        noise = take_rows(self.noise, members) + moved
        errors = jnp.sum(jnp.abs(inverse) * noise[:, None], axis=2)
        residuals, errors = (jnp.where(roots > 0, each / roots, 0) for each in (held_out, errors))
        values = take_rows(data.y, members) - unit * residuals
        errors += epsilon() * (jnp.abs(values) / (2 * unit) + 2 * jnp.abs(residuals))  # their own
        return Outcome(
            values=values[..., None],
            error_bound=unit * errors,
            status=jnp.zeros(len(members), np.int32),
            params=None,
            pending=~jnp.all(errors <= self.task.solver.tol, axis=1),
        )

    def _inverse(self, members: Int[Array, "folds width"]) -> Float[Array, "folds width width"]:
        """The inverse of each fold's part of G. Padding gets a row of the identity."""
        spectrum, eye = self.spectrum, jnp.eye(members.shape[1])[None]
        U, constant = take_rows(spectrum.vectors, members), take_rows(spectrum.constant, members)
        if spectrum.complete:
            along, rest = self.shrunk, eye * (members == len(spectrum.constant))[..., None]
        else:
            along, rest = self.shrunk - 1, eye - constant[:, :, None] * constant[:, None, :]
        if members.shape[1] == 1:  # XLA would loop over a batch of products this small
            return 1 / (rest + (U**2 @ along)[..., None])
        return jnp.linalg.inv(rest + (U * along[None, None]) @ U.mT)


def ridge_of(l2: Any, family: Any) -> Any:
    r"""$\lambda$."""
    return l2 * family.dispersion


def _responses(spec: Specification) -> Responses:
    assert isinstance(spec.likelihood, Responses)
    return spec.likelihood


@Program
def _fit_all_rows(spec: Specification, data: Data, spectrum: Spectrum) -> dict[str, Array]:
    responses, U, s = _responses(spec), spectrum.vectors, spectrum.values
    y = data.y if data.offset is None else data.y - data.offset
    z = jnp.sqrt(data.weights) * (y - spec.intercept * y[jnp.argmax(data.weights)]) / responses.unit
    z -= spectrum.constant * (spectrum.constant @ z)
    ridge, along = ridge_of(spec.penalty.l2, responses.family), z @ U
    shrunk, solving = ridge / (s**2 + ridge), s / (s**2 + ridge)
    residuals = U @ (shrunk * along) if spectrum.complete else z - U @ ((1 - shrunk) * along)

    # To first order, an error E in Z changes G by G·E·Z⁺ and its transpose, where the ridge's
    # pseudo-inverse Z⁺ has the singular values `solving`. The rest is the sums' own rounding.
    largest = jnp.max(shrunk) if spectrum.complete else 1.0
    error, inverse = PERTURBATION * s[0], jnp.max(solving)
    coef = jnp.linalg.norm(solving * along)
    passed_on = error * (largest * coef + inverse * jnp.linalg.norm(residuals))
    summed = jnp.abs(z) + jnp.linalg.norm(U, axis=1) * jnp.linalg.norm(z)
    return {
        "shrunk": shrunk,
        "residuals": residuals,
        "noise": passed_on + 8 * epsilon() * largest * summed,
        "relative_noise": largest * (2 * error * inverse + 8 * epsilon()),
    }
