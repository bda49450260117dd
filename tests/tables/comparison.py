"""Running one sample eagerly and lazily, on pending inputs, and judging the results."""

import functools
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from support.observe import first_failure, same_bits
from support.runtime import make_room_for_kernels
from torch.utils._pytree import tree_leaves, tree_map_only

import torchy
from torchy import _runtime

ULPS = 16


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def pending_copy(tensor, convert=torch.clone):
    """A tensor with the same geometry on a copy of the storage, which Torchy has yet to make."""
    if not is_dense(tensor):
        return tensor.clone()
    if tensor.is_conj() or tensor.is_neg():
        return convert(tensor)
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    whole = convert(tensor.detach().as_strided((elements,), (1,), 0))
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


def widened_copy(tensor):
    def widen(values):
        is_inexact = values.is_floating_point() or values.is_complex()
        wide = torch.complex128 if values.is_complex() else torch.float64
        return values.to(wide if is_inexact else values.dtype, copy=True)

    return pending_copy(tensor, widen)


def shaken_copy(tensor):
    """A few ULPs of change show how much the op magnifies rounding. Half types have too few."""

    def shake(values):
        if values.dtype not in (torch.float32, torch.float64, torch.complex64, torch.complex128):
            return values.clone()
        ulps = torch.arange(values.numel()).view(values.shape) % 3 - 1
        return values + values * (ULPS // 2 * torch.finfo(values.dtype).eps) * ulps

    return pending_copy(tensor, shake)


def map_tensors(function, tree):
    return tree_map_only(torch.Tensor, function, tree)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@dataclass
class Run:
    """What a program showed: everything that must be equal, and the values, which may round."""

    facts: list
    values: list[tuple[np.ndarray, float]]


def execute(program, copy):
    """Runs program(copy), where copy makes an input. Errors and warnings count as results."""
    torch.default_generator.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            leaves = tree_leaves(program(copy))
        except Exception as error:
            leaves = [type(error).__name__, str(error).split("\n")[0]]
    facts = [[str(warning.message).split(" (Triggered")[0] for warning in caught]]
    facts += map(_metadata, leaves)
    numbers = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor | float | complex)]
    with torchy.disabled(), torch.inference_mode():
        return Run(facts, [_values(number) for number in numbers])


def _metadata(leaf):
    if isinstance(leaf, float | complex):
        return type(leaf)
    if not isinstance(leaf, torch.Tensor):
        return leaf
    geometry = (leaf.stride(), leaf.storage_offset()) if is_dense(leaf) else leaf.layout
    version = None if leaf.is_inference() else leaf._version
    return leaf.dtype, tuple(leaf.shape), geometry, version, leaf.requires_grad, leaf.is_conj()


def _values(number):
    tensor = torch.as_tensor(number).detach().to_dense().resolve_conj().resolve_neg()
    if tensor.is_meta:
        return np.zeros(0), 0.0
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if not tensor.is_floating_point():
        return tensor.clone().numpy(), 0.0
    return tensor.to(torch.float64, copy=True).numpy(), torch.finfo(tensor.dtype).eps


def _magnitude(values):
    return np.max(np.abs(values), initial=0, where=np.isfinite(values))


def _rounding_fault(want, got, epsilon, rerun):
    """Allows a few ULPs of the largest value, or twice eager's own error against float64.

    Eager can be lucky on an ill-conditioned sample, so its change on shaken inputs counts too.
    """
    bound = ULPS * epsilon * _magnitude(want) if epsilon < 1e-4 else 2 * epsilon * _magnitude(want)
    passed = same_bits(want, got) | (np.abs(got - want) <= bound)
    if not np.all(passed) and (exact := rerun(widened_copy)) is not None:
        # Inputs are of order one, so a result that cancels still carries an error of that order.
        bound = max(bound, ULPS * epsilon) + 2 * _magnitude(want - exact)
        passed |= np.abs(got - exact) <= bound
        if not np.all(passed) and (shaken := rerun(shaken_copy)) is not None:
            passed |= np.abs(got - exact) <= bound + 2 * _magnitude(want - shaken)
    return first_failure(want, got, passed)


def _fault(program, want, got, exact):
    for expected, found in zip(want.facts, got.facts, strict=False):
        if expected != found:
            return f"{found} instead of {expected}"
    if len(want.facts) != len(got.facts):
        return f"{len(got.facts)} results instead of {len(want.facts)}"
    for position, ((expected, epsilon), (found, _)) in enumerate(
        zip(want.values, got.values, strict=True)
    ):
        if exact or not epsilon:
            fault = first_failure(expected, found, same_bits(expected, found))
        else:
            fault = _rounding_fault(
                expected, found, epsilon, functools.partial(_rerun, program, want, position)
            )
        if fault:
            return f"result {position}: {fault}"
    return None


def _rerun(program, want, position, copy):
    with torchy.disabled():
        values = execute(program, copy).values
    comparable = [v.shape for v, _ in values] == [v.shape for v, _ in want.values]
    return values[position][0] if comparable else None


def compare(programs, backends, reproducible):
    """Checks each of a dict of programs under these backends, and returns the faults."""
    with torchy.disabled():
        references = {label: execute(program, pending_copy) for label, program in programs.items()}
        # Some warnings are given once in a process, so only a second run shows the lasting ones.
        for label, run in references.items():
            if run.facts[0]:
                references[label] = execute(programs[label], pending_copy)
    faults = []
    for backend in backends:
        for label, program in programs.items():
            make_room_for_kernels()
            _runtime.configure(backend=backend)
            got = execute(program, pending_copy)
            with np.errstate(all="ignore"):
                exact = reproducible and backend == "replay"
                fault = _fault(program, references[label], got, exact)
            if fault:
                faults.append(f"{backend}, {label}: {fault}")
    return faults


def assert_all_like_eager(programs, config, *, reproducible=True):
    faults = compare(programs, config.getoption("backends").split(","), reproducible)
    assert not faults, f"{len(faults)} differ:\n" + "\n".join(faults[:8])
