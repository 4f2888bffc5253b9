"""Primitives that only call a jaxpr. They differ in their derivatives, and those are taken."""

from typing import Any

from jaxlin._run.primitives.table import require

# The parameter that holds each one's jaxpr, and those that do not bear on its values.
CALLS = {
    "jit": (
        "jaxpr",
        "name inline keep_unused donated_invars compiler_options_kvs ctx_mesh "
        "in_shardings out_shardings in_layouts out_layouts",
    ),
    "blockwise": ("jaxpr", ""),
    "closed_call": ("call_jaxpr", "name"),
    "remat2": ("jaxpr", "prevent_cse differentiated policy"),
    "custom_jvp_call": ("call_jaxpr", "jvp_jaxpr_fun num_consts symbolic_zeros"),
    "custom_vjp_call": ("call_jaxpr", "fwd_jaxpr_thunk bwd out_trees num_consts symbolic_zeros"),
    "custom_vmap_call": ("call", "rule in_tree out_tree"),
    "custom_linear_solve": ("jaxprs", "const_lengths"),
}
_UNDERSTOOD = {name: {held, *others.split()} for name, (held, others) in CALLS.items()}


def called_jaxpr(eqn: Any, operands: list[int]) -> tuple[Any, list[int]] | None:
    """The jaxpr that `eqn` calls and its arguments, or `None` if `eqn` is no call."""
    name, params = eqn.primitive.name, eqn.params
    if name not in CALLS:
        return None
    held = CALLS[name][0]
    require(held in params and params.keys() <= _UNDERSTOOD[name], f"the parameters of {name}")
    if name != "custom_linear_solve":
        return params[held], operands
    # The operands are the constants of four functions, and then the right-hand side.
    lengths = params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    return params[held].solve, operands[start : start + lengths.solve] + operands[sum(lengths) :]
