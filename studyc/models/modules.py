"""Hooks on a module of torch, and its weights."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn


def on_output(module: nn.Module, change: Callable[[Any], Any]) -> AbstractContextManager[Any]:
    return module.register_forward_hook(lambda _, __, output: change(output))


def on_input(module: nn.Module, change: Callable[[Any], Any]) -> AbstractContextManager[Any]:
    def hook(_: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if args:
            return (change(args[0]), *args[1:]), named
        return args, named | {"hidden_states": change(named["hidden_states"])}

    return module.register_forward_pre_hook(hook, with_kwargs=True)


@contextmanager
def replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    original = vars(module).get("forward")
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
        if original is not None:
            vars(module)["forward"] = original


def at_hand(module: nn.Module) -> AbstractContextManager[None]:
    """Brings in weights that a device map has offloaded."""
    if not next(module.parameters()).is_meta:
        return nullcontext()
    from accelerate.utils import align_module_device

    return align_module_device(module)  # type: ignore[no-any-return]


def matrix_of(projection: Any) -> Tensor:
    """Its weights, (outputs, inputs). GPT-2 keeps them transposed."""
    with at_hand(projection):
        weights: Tensor = projection.weight.detach()
        return weights if isinstance(projection, nn.Linear) else weights.T
