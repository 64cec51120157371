"""The optimizer and its learning rate."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from ernie_jax.model.parameters import Parameters, part_of
from ernie_jax.train.config import Optimizer

OptimizerState = dict[str, optax.OptState]  # By part of the model.


def learning_rate(config: Optimizer, step: int, stage_steps: int, total: int) -> float:
    """Returns the rate at a step. It is an input, so the compiled step suits any schedule."""
    usual = min(10_000, math.ceil(0.06 * total))
    warmup = usual if config.warmup_steps is None else max(1, config.warmup_steps)
    if config.decay == "paper":
        return config.learning_rate * min(stage_steps / warmup, math.sqrt(warmup / stage_steps))
    falling = max(1, min(total + 1 - warmup, config.decay_share * total))
    return config.learning_rate * min(step / warmup, 1, (total + 1 - step) / falling)


def initial_state(config: Optimizer, parameters: Parameters) -> OptimizerState:
    return {
        part: _transformation(config).init(weights)
        for part, weights in _by_part(parameters).items()
    }


def update(
    config: Optimizer,
    parameters: Parameters,
    state: OptimizerState,
    gradients: Parameters,
    rate: Array,
    targets: dict[str, Array],
) -> tuple[Parameters, OptimizerState, Array]:
    """Returns the new weights and state, and the gradient's norm before clipping.

    A part with 0 `targets` keeps its weights, moments and step count: momentum and decay would
    otherwise wear an idle head down.
    """
    norm = optax.tree.norm(gradients)
    clip = config.clip_norm / jnp.maximum(norm, config.clip_norm)
    new_parameters, new_state = {}, {}
    for part, weights in _by_part(parameters).items():
        clipped = {name: gradients[name] * clip for name in weights}
        steps, moments = _transformation(config).update(clipped, state[part], weights)
        updated = {
            name: weights[name] - rate * _rate_multiplier(config, name) * steps[name]
            for name in weights
        }
        if part in targets:
            after, before = (updated, moments), (weights, state[part])
            updated, moments = optax.tree.where(targets[part] > 0, after, before)
        new_parameters.update(updated)
        new_state[part] = moments
    return new_parameters, new_state, norm


def _rate_multiplier(config: Optimizer, name: str) -> float:
    """Returns a weight's multiplier of the rate. A generator's layers train as the encoder's do."""
    is_above = part_of(name) != "encoder" and ".layers." not in name
    return config.head_rate if is_above and name.endswith(".kernel") else 1


def _transformation(config: Optimizer) -> optax.GradientTransformation:
    """Builds the transformation from gradients to the update at a learning rate of 1."""

    def matrices(weights: Parameters) -> dict[str, bool]:
        mask: dict[str, bool] = jax.tree.map(lambda weight: weight.ndim > 1, weights)
        return mask

    def in_layers(weights: Parameters) -> dict[str, str]:
        return {n: "muon" if ".layers." in n and n.endswith(".kernel") else "adam" for n in weights}

    direction = optax.scale_by_adam(config.beta1, config.beta2, config.epsilon)
    if config.name == "muon":
        muon = optax.chain(_muon(config.momentum, ns_steps=0), optax.stateless(_orthogonalize))
        direction = optax.partition({"muon": muon, "adam": direction}, in_layers)
    return optax.chain(direction, optax.add_decayed_weights(config.weight_decay, matrices))


def _muon(momentum: float, **options: int) -> optax.GradientTransformation:
    """Builds Muon for matrices in the last two axes."""
    axes = partial(jax.tree.map, lambda _: optax.contrib.MuonDimensionNumbers(-2, -1))
    return optax.contrib.scale_by_muon(beta=momentum, weight_dimension_numbers=axes, **options)


def _orthogonalize(steps: optax.Updates, weights: optax.Params | None) -> optax.Updates:
    """Orthogonalizes matrices of one shape together, which avoids thousands of small kernels."""
    leaves, tree = jax.tree.flatten(steps)
    rule = _muon(0)
    for shape in sorted({leaf.shape for leaf in leaves}):
        places = [place for place, leaf in enumerate(leaves) if leaf.shape == shape]
        stack = jnp.stack([leaves[place] for place in places])
        stack, _ = rule.update(stack, rule.init(stack))
        for number, place in enumerate(places):
            # Scaled to the usual size of Adam's steps, so that both take the same rate.
            leaves[place] = stack[number] * 0.2 * max(shape) ** 0.5
    return jax.tree.unflatten(tree, leaves)


def _by_part(parameters: Parameters) -> dict[str, Parameters]:
    parts: dict[str, Parameters] = {}
    for name, weight in parameters.items():
        parts.setdefault(part_of(name), {})[name] = weight
    return parts
