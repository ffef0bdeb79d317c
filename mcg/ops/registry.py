"""Makes a function an operator of torch, which compilers and graphs treat as one step."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

BODIES: dict[str, Callable[..., Any]] = {}  # by qualified name, for counting what an op launches


def operator(
    name: str, *, differentiable: bool = False, mutates: Sequence[str] = ()
) -> Callable[[Callable[..., Any]], Any]:
    """Defines `torch.ops.mcg.NAME`. A `differentiable` one goes on to register its gradient.

    `torch.library.custom_op` does the same, but imports the compiler at its first call, which
    takes about as long as importing torch.
    """
    qualified = f"mcg::{name}"

    def refuse(*_: Any) -> NoReturn:
        raise RuntimeError(f"{qualified} has no gradient")

    def define(function: Callable[..., Any]) -> Any:
        schema = torch.library.infer_schema(function, mutates_args=mutates)
        torch.library.define(qualified, schema, tags=[torch.Tag.pt2_compliant_tag])
        BODIES[qualified] = function
        torch.library.impl(qualified, "default", function)
        if not (differentiable or mutates):  # torch would only warn, and go on without it
            torch.library.register_autograd(qualified, refuse)
        return getattr(torch.ops.mcg, name).default

    return define
