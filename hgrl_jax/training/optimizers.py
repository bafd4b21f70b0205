"""Builds optax optimisers and schedules from the `optimizer` and `schedule` settings."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hgrl_jax import configs, errors, expressions


class Hyperparameters(NamedTuple):
    """The traced arguments of an optimiser; `literals` are those from `extract_literals`."""

    learning_rate: Any
    weight_decay: Any
    literals: Any


def _get_function(name: str) -> Callable[..., Any]:
    for module in (optax, optax.schedules, optax.contrib):
        function = getattr(module, name, None)
        if inspect.isfunction(function) and function.__module__.startswith("optax."):
            return function
    raise ValueError(f"optax has no function {name!r}")


@contextlib.contextmanager
def _annotate_errors(setting: str, text: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
        message = str(error).partition("\n")[0].rstrip(".")
        raise errors.InputError(f"{setting}={text!r} is invalid: {message}.") from None


def _build_optimizer(template: str, values: Hyperparameters) -> tuple[Any, Any]:
    """Returns the transformation of `template`, and the L2 decay that it leaves to the loss."""
    shared = {"learning_rate": values.learning_rate, "weight_decay": values.weight_decay}
    used_names: set[str] = set()

    def call_function(name: str, args: list, kwargs: dict) -> Any:
        function = _get_function(name)
        signature = inspect.signature(function)
        missing = signature.parameters.keys() - signature.bind_partial(*args, **kwargs).arguments
        used_names.update(signature.parameters)
        return function(*args, **kwargs, **{key: shared[key] for key in missing & shared.keys()})

    variables = shared | {f"_{index}": value for index, value in enumerate(values.literals)}
    tree = expressions.parse_expression("optimizer", template)
    optimizer = expressions.evaluate_expression(tree, variables, call_function)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError("it is not an optimiser")
    l2_decay = 0.0 if "weight_decay" in used_names else values.weight_decay
    return optax.with_extra_args_support(optimizer), l2_decay


def init_optimizer(template: str, values: Hyperparameters, params: Any) -> Any:
    """Returns the initial state for `params` of the optimiser `template` with `values`."""
    return _build_optimizer(template, values)[0].init(params)


def _zero_fixed_leaves(tree: Any) -> Any:
    """Zeroes the leaves named `fixed`, which are sampled at initialisation and not trained."""
    return jax.tree.map_with_path(
        lambda path, leaf: jnp.zeros_like(leaf) if path[-1].key == "fixed" else leaf, tree
    )


def update_params(
    template: str,
    values: Hyperparameters,
    compute_loss_and_gradient: Callable[[Any], tuple[jax.Array, Any]],
    params: Any,
    state: Any,
) -> tuple[jax.Array, Any, Any]:
    """Takes one step of the optimiser `template` with `values`, from `params` and `state`.

    Returns:
        The loss from `compute_loss_and_gradient(params)`, the new parameters and the new state.
    """
    optimizer, l2_decay = _build_optimizer(template, values)

    def add_decay(params: Any, loss: jax.Array, gradient: Any) -> tuple[jax.Array, Any]:
        trainable = _zero_fixed_leaves(params)
        objective = loss + l2_decay / 2 * optax.tree.norm(trainable, squared=True)
        return objective, optax.tree.add_scale(gradient, l2_decay, trainable)

    # Line searches differentiate the objective, but a gradient must be summed over devices.
    @jax.custom_jvp
    def compute_objective(params: Any) -> jax.Array:
        return add_decay(params, *compute_loss_and_gradient(params))[0]

    @compute_objective.defjvp
    def compute_objective_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
        objective, gradient = add_decay(primals[0], *compute_loss_and_gradient(primals[0]))
        return objective, optax.tree.vdot(gradient, tangents[0])

    loss, gradient = compute_loss_and_gradient(params)
    objective, gradient = add_decay(params, loss, gradient)
    updates, state = optimizer.update(
        gradient, state, params, value=objective, grad=gradient, value_fn=compute_objective
    )
    return loss, optax.apply_updates(params, _zero_fixed_leaves(updates)), state


@functools.cache
def _trace_step(template: str, literal_count: int) -> None:
    """Traces one step of `template`, to raise any error in it before training starts."""

    def take_step(values: Hyperparameters, params: Any) -> Any:
        state = init_optimizer(template, values, params)
        return update_params(template, values, lambda p: (jnp.zeros(()), p), params, state)

    values = Hyperparameters(0.0, 0.0, np.zeros(literal_count, np.float32))
    jax.eval_shape(take_step, values, {"kernel": np.zeros((2, 2), np.float32)})


@functools.cache
def extract_literals(optimizer: str) -> tuple[str, tuple[float, ...]]:
    """Returns `optimizer` as a template with variables for its floats, and their values.

    Optimisers with equal templates share a compiled program. The floats stay in the
    template if optax needs their values while tracing.
    """
    literals: list[float] = []

    class Extractor(ast.NodeTransformer):
        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            if not isinstance(node.value, float):
                return node
            literals.append(node.value)
            return ast.Name(f"_{len(literals) - 1}")

    template = ast.unparse(Extractor().visit(expressions.parse_expression("optimizer", optimizer)))
    with _annotate_errors("optimizer", optimizer):
        try:
            _trace_step(template, len(literals))
        except jax.errors.JAXTypeError:
            _trace_step(optimizer, 0)
            return optimizer, ()
    return template, tuple(literals)


def compute_learning_rates(
    config: configs.GraphConfig, steps_per_epoch: int, steps: np.ndarray
) -> np.ndarray:
    """Returns the learning rate of `config` at each of `steps`, given `steps_per_epoch`.

    The rates are data to the training program, so every schedule shares it.
    """
    if not config.schedule:
        return np.full(steps.shape, config.learning_rate, np.float32)
    variables = {
        "learning_rate": config.learning_rate,
        "steps": config.max_epochs * steps_per_epoch,
        "steps_per_epoch": steps_per_epoch,
    }
    tree = expressions.parse_expression("schedule", config.schedule)
    with _annotate_errors("schedule", config.schedule):
        schedule = expressions.evaluate_expression(
            tree, variables, lambda name, args, kwargs: _get_function(name)(*args, **kwargs)
        )
        if not callable(schedule):
            raise TypeError("it is not a schedule")
        return np.asarray(jax.vmap(schedule)(steps), np.float32)
