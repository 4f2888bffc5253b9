"""A hyperplane drawn at random from those that separate two classes.

The coefficients and intercept point in a uniformly random direction, given that they separate the
rows. That is a standard Gaussian cut down to a cone, and Hamiltonian paths through it are arcs that
reflect off the cone's walls (Pakman and Paninski, J. Comput. Graph. Stat. 23, 2014).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

import jaxlin as jl

LEGS = 8  # paths in a chain, each with a new velocity. The first half also choose their duration


class Particle(NamedTuple):
    """Position and velocity each hold the margins at all walls, then the plane itself."""

    position: Array
    velocity: Array
    time_left: Array
    bounces: Array


def random_plane(
    key: Array, start: jl.Linear, X: Array, y: Array, bounces: int | Array, legs: int = LEGS
) -> jl.Linear:
    """The end of a chain from `start`, which must separate the rows.

    Args:
        y: Codes 0 and 1.
        bounces: The most in one path. A path that needs more is rejected, which leaves the
            distribution as it is.
    """
    walls = (2 * y - 1)[:, None] * jnp.pad(X, ((0, 0), (0, 1)), constant_values=1)
    walls /= jnp.linalg.norm(walls, axis=1, keepdims=True)
    count, size = walls.shape
    normals = jnp.hstack([walls @ walls.T, walls])

    def lifted(plane: Array) -> Array:
        return jnp.append(walls @ plane, plane)

    def leg(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        plane, duration = state
        velocity = jax.random.normal(jax.random.fold_in(key, number), (size,))
        end = jax.lax.while_loop(
            lambda particle: (particle.time_left > 0) & (particle.bounces < bounces),
            lambda particle: _fly(particle, normals),
            Particle(lifted(plane), lifted(velocity), duration, jnp.zeros((), int)),
        )
        adapting = number < legs // 2
        suited = (duration - end.time_left) * 0.7 * bounces / end.bounces
        # A path that was cut short ends on a wall, where a chain of rejections would leave it.
        halfway = (plane + end.position[count:]) / 2
        halfway *= jnp.linalg.norm(end.position[count:]) / jnp.linalg.norm(halfway)
        return (
            jnp.where(
                end.time_left <= 0, end.position[count:], jnp.where(adapting, halfway, plane)
            ),
            jnp.where(adapting, jnp.minimum(suited, 1.5), duration),
        )

    plane = jnp.append(start.coef, start.intercept)
    plane *= size**0.5 / jnp.linalg.norm(plane)
    plane, _ = jax.lax.fori_loop(0, legs, leg, (plane, jnp.array(1.5)))
    return jl.Linear(coef=plane[:-1], intercept=plane[-1])


def _fly(particle: Particle, normals: Array) -> Particle:
    """To the next wall, or until time is up. That is less than a quarter turn away."""
    position, velocity, time_left, bounces = particle
    margins, rates = position[: len(normals)], velocity[: len(normals)]
    tangents = jnp.where(rates < 0, jnp.maximum(margins, 0) / -rates, jnp.inf)
    wall = jnp.argmin(tangents)
    time = jnp.minimum(jnp.arctan(tangents[wall]), time_left)
    cos, sin = jnp.cos(time), jnp.sin(time)
    position, velocity = cos * position + sin * velocity, cos * velocity - sin * position
    return Particle(
        position, velocity - 2 * velocity[wall] * normals[wall], time_left - time, bounces + 1
    )
