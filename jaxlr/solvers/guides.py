"""Where a `QuasiNewton` lane gets its curvature: it borrows, sketches or samples it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.passes import sample_stride, sampled_hessian
from jaxlr.kernels.rows import Rows
from jaxlr.solvers import lbfgs, proximal
from jaxlr.solvers.curvature import Curvature, Dense, Wide, common_factors, is_wide
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Evaluated, Problem


def directions(problem: Problem, guide: "Guide") -> ModuleType:
    return lbfgs if problem.l1 is None or isinstance(guide, Sketched) else proximal


class Guidance(NamedTuple):
    curvature: Curvature
    exact: Array  # whether no more rows could improve it
    fresh: Array | None = None  # whether it outdates what the lane has learned on the way


class Borrowed(NamedTuple):
    """A Hessian that serves many lanes, and never changes."""

    curvature: Dense

    def at(self, problem: Problem, lanes: Lanes, here: Evaluated) -> tuple["Borrowed", Guidance]:
        return self, Guidance(self.curvature, jnp.bool_(False))


class Sketched(NamedTuple):
    """Without a Hessian: the columns' common factors, scaled to the lane's loss at each step."""

    factors: Array

    def at(self, problem: Problem, lanes: Lanes, here: Evaluated) -> tuple["Sketched", Guidance]:
        curvature = Wide.of(problem, self.factors, here.loss - problem.penalty(here.point))
        return self, Guidance(curvature, jnp.bool_(True))


class Sampled(NamedTuple):
    """A lane's own Hessian, which it samples anew, from more rows, when progress is slow."""

    curvature: Dense
    stride: Array
    age: Array
    due: Array

    def at(self, problem: Problem, lanes: Lanes, here: Evaluated) -> tuple["Sampled", Guidance]:
        def sample() -> Dense:
            stride = -lanes.most(jnp.where(self.due, -self.stride, -(2**30)))
            hessian = sampled_hessian(problem.rows, here.point, problem.columns, stride)
            return directions(problem, self).prepare(Dense.of(problem, hessian), lanes)

        curvature = lanes.when(self.due, sample, self.curvature)
        aged = self._replace(curvature=curvature, age=jnp.where(self.due, 0, self.age + 1))
        return aged, Guidance(curvature, self.due & (self.stride == 1), self.due)

    def planned(
        self, rows: Rows, clock: Array, slow: Array, lost: Array, urgent: Array
    ) -> "Sampled":
        """Decide whether the next step samples. An `urgent` one takes every row."""
        stride = jnp.where(self.due, -(-self.stride // 3), self.stride)
        # Take as many steps as a new Hessian would cost. Its matrix products do some thirty
        # operations while a pass reads one cell, and even the shortest step takes a while.
        n, count = rows.columns, rows.real_count.astype(jnp.float32)
        work = count / stride.astype(count.dtype) * (n**2 / 30) + n**3 / 10
        cost = (work / (count * n + 2e5)).astype(stride.dtype)
        # Late in a run the Hessian has done what it can, and BFGS needs its memory kept.
        wait = jnp.clip(cost, min(n // 40 + 2 * (rows.lanes > 1), 2), 10) + clock // 12
        due = urgent | lost | (slow & (self.age >= wait))
        return self._replace(due=due, stride=jnp.where(urgent, 1, stride))


Guide = Borrowed | Sketched | Sampled


def own_guide(problem: Problem) -> Guide:
    if is_wide(problem.rows):
        return Sketched(common_factors(problem))
    size, dtype = problem.rows.columns + 1, problem.rows.X.dtype
    unformed = Dense(jnp.zeros(size, dtype), jnp.zeros((size, size), dtype))
    return Sampled(unformed, sample_stride(problem.rows, 10 * size), jnp.int32(0), jnp.bool_(True))


def borrowed(problem_of: Callable[[Any], Problem], penalties: Any, hessian: Array) -> Borrowed:
    """One Hessian under each of some rising `penalties`. Close ones share its factors."""
    if penalties.l1 is not None:
        return Borrowed(jax.vmap(lambda each: Dense.of(problem_of(each), hessian))(penalties))

    def factor(last: tuple[Dense, Array], penalty: Any) -> tuple[Any, Dense]:
        problem = problem_of(penalty)
        last = lax.cond(
            last[0].serves(problem.ridge - last[1]),
            lambda: last,
            lambda: (Dense.of(problem, hessian).factored(Lanes()), problem.ridge),
        )
        return last, last[0]

    none_yet = Dense(hessian[0], hessian), jnp.full_like(hessian[0], jnp.inf)
    return Borrowed(lax.scan(factor, none_yet, penalties)[1])
