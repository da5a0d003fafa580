"""Keeps XLA from computing the same values many times over on a CPU.

XLA fuses a chain of cheap operations into every kernel that reads its result. A step of the market has thousands of
them on small arrays, so single kernels come to hold hundreds, with more inputs than there are registers. A gradient is
worst, since every use of a value adds a term to it. `storing_shared_values` puts a barrier to fusion after each chain
that would be repeated. Barriers change no result, and they hold only under the flags of `xla_flags.py`.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from phantom_market.market.runtime.xla_flags import keeps_barriers

Function = TypeVar("Function", bound=Callable[..., Any])

# A shorter chain is quicker to repeat than to give a kernel of its own. From 4 to 10, the speed is the same.
_LONG_CHAIN = 8
# XLA makes one kernel of a loop that touches under 1,024 bytes, and fails if that holds a barrier. A loop whose
# barriers store this many numbers is well clear of that.
_LEAST_STORED = 1024
# XLA itself stores the results of these where several operations read them.
_COSTLY = {"div", "exp", "log", "tanh", "sqrt", "logistic", "dot_general", "gather", "reduce_sum", "scan", "cond"}
# These only choose which of an array's numbers are read.
_FREE = {"broadcast_in_dim", "reshape", "squeeze", "slice", "convert_element_type", "stop_gradient"}
# A loop that is fused into one of these is no longer vectorised.
_RAGGED = {"pad", "concatenate", "stack", "reduce_sum", "dynamic_update_slice"}


def storing_shared_values(function: Function) -> Function:
    """`function` of trees of arrays, with barriers in the bodies of its loops. Take any gradient inside it."""

    @functools.wraps(function)
    def with_barriers(*arguments: Any) -> Any:
        if not keeps_barriers():
            return function(*arguments)
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        # A reader whose own result is never used must not count.
        jaxpr, _ = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)
        run = core.jaxpr_as_fun(program.replace(jaxpr=_rewritten(jaxpr, is_in_loop=False)))
        return jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(arguments)))

    return cast(Function, with_barriers)


def _rewritten(value: Any, is_in_loop: bool) -> Any:
    """A program with its barriers, or any other parameter of an equation as it is."""
    if isinstance(value, core.ClosedJaxpr):
        jaxpr = _rewritten(value.jaxpr, is_in_loop)
        return value if jaxpr is value.jaxpr else value.replace(jaxpr=jaxpr)
    # JAX lowers a small function such as `where` only once, if it stays the same object.
    if not isinstance(value, core.Jaxpr) or (len(value.eqns) < _LONG_CHAIN and not any(core.subjaxprs(value))):
        return value
    equations = [_with_bodies_rewritten(equation, is_in_loop) for equation in value.eqns]
    return value.replace(eqns=list(_with_barriers(equations, value.outvars)) if is_in_loop else equations)


def _with_bodies_rewritten(equation: core.JaxprEqn, is_in_loop: bool) -> core.JaxprEqn:
    is_loop = equation.primitive.name in ("scan", "while")
    params = {name: _rewritten(value, is_in_loop or is_loop) for name, value in equation.params.items()}
    rewritten = equation.replace(params=params)
    return equation if is_loop and _stored_numbers(rewritten) < _LEAST_STORED else rewritten


def _stored_numbers(equation: core.JaxprEqn) -> int:
    if equation.primitive is _barrier().primitive:
        return sum(map(_size, equation.outvars))
    return sum(_stored_numbers(inner) for body in core.jaxprs_in_params(equation.params) for inner in body.eqns)


def _with_barriers(equations: list[core.JaxprEqn], results: list[Any]) -> Iterator[core.JaxprEqn]:
    readers = collections.Counter(
        [*_variables(results), *(read for one in equations for read in _variables(one.invars))]
    )
    awkward = {read for one in equations for read in _variables(one.invars) if _is_awkward(one, read)}
    # For each value, the operations that a kernel repeats if it fuses that value.
    chains: dict[core.Var, frozenset[core.Var]] = {}
    for equation in equations:
        name, before = equation.primitive.name, [chains.get(read, ()) for read in _variables(equation.invars)]
        stored = {}
        for result in equation.outvars:
            chain, is_shared = frozenset().union(*before, () if name in _FREE else [result]), readers[result] > 1
            if is_shared and name in _COSTLY:
                continue
            if len(chain) >= _LONG_CHAIN and (is_shared or result in awkward):
                stored[result] = core.Var(result.aval)
            else:
                chains[result] = chain
        yield equation.replace(outvars=[stored.get(result, result) for result in equation.outvars])
        for result, computed in stored.items():
            yield _barrier().replace(invars=[computed], outvars=[result], ctx=equation.ctx)


def _is_awkward(reader: core.JaxprEqn, read: core.Var) -> bool:
    """Whether a chain that ends in `read` would be slow in the kernel of `reader`. A broadcast would repeat it."""
    return reader.primitive.name in _RAGGED or any(_size(result) > _size(read) for result in reader.outvars)


def _size(variable: core.Var) -> int:
    return getattr(variable.aval, "size", 0)


def _variables(atoms: Any) -> set[core.Var]:
    return {atom for atom in atoms if isinstance(atom, core.Var)}


@functools.cache
def _barrier() -> core.JaxprEqn:
    return jax.make_jaxpr(jax.lax.optimization_barrier)(0.0).eqns[0]
