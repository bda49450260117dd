"""The ways in which one OpInfo sample is called. Each form returns a program, or None."""

import torch
import torch.autograd.forward_ad as fwad
from comparison import is_dense, map_tensors, tensors_in
from support.values import layout


def _arguments(sample, copy):
    return map_tensors(copy, ((sample.input, *sample.args), sample.kwargs))


def _call(op, function, args, kwargs):
    result = function(*args, **kwargs)
    if op.has_nondeterministic_output or "empty" in op.name or op.name.startswith("resize"):
        # The values are uninitialised memory.
        return map_tensors(lambda tensor: str(layout(tensor)), result)
    return result


def _differentiable(tensor):
    return is_dense(tensor) and (tensor.is_floating_point() or tensor.is_complex())


def _ramp(like):
    """A cotangent or tangent whose elements differ."""
    return (torch.arange(like.numel()) % 7 / 4 - 0.6).to(like.dtype).view(like.shape)


def plain(op, sample):
    def program(copy):
        args, kwargs = _arguments(sample, copy)
        result = _call(op, op.op, args, kwargs)
        inputs = [tensor for tensor in tensors_in((args, kwargs)) if is_dense(tensor)]
        aliases = [
            [torch._C._is_alias_of(output, tensor) for tensor in inputs]
            for output in tensors_in(result)
            if is_dense(output)
        ]
        return result, aliases, None if op.name.startswith("resize") else inputs

    return program


def consumed(op, sample):
    """The result is dead by the flush, so it exists only inside a kernel."""

    def program(copy):
        result = _call(op, op.op, *_arguments(sample, copy))
        return map_tensors(lambda tensor: tensor.clone(), result)

    return program


def inference(op, sample):
    return torch.inference_mode()(plain(op, sample))


def noncontiguous(op, sample):
    if all(map(is_dense, tensors_in((sample.input, sample.args, sample.kwargs)))):
        return plain(op, sample.noncontiguous())
    return None


def in_place(op, sample):
    def program(copy):
        args, kwargs = _arguments(sample, copy)
        return _call(op, op.inplace_variant, args, kwargs)

    return program if op.inplace_variant else None


def out(op, sample):
    def strided(tensor):
        if not is_dense(tensor):
            return tensor.clone()
        return torch.ones((*tensor.shape, 2), dtype=tensor.dtype)[..., 1]

    def program(copy):
        args, kwargs = _arguments(sample, copy)
        shaped = op.op(*args, **kwargs)
        targets = [map_tensors(strided, shaped), map_tensors(lambda t: t.new_zeros(0), shaped)]
        return [_call(op, op.op, args, kwargs | {"out": target}) for target in targets]

    return program if op.supports_out else None


def gradient(op, sample):
    def program(copy):
        leaves = []

        def track(tensor):
            if not tensor.requires_grad:
                return copy(tensor)
            leaves.append(copy(tensor).detach().requires_grad_())
            return leaves[-1].clone()

        result = sample.output_process_fn_grad(_call(op, op.op, *_arguments(sample, track)))
        outputs = [t for t in tensors_in(result) if t.requires_grad and _differentiable(t)]
        seeds = list(map(_ramp, outputs))
        return torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)

    return program


def tangent(op, sample):
    def program(copy):
        def dual(tensor):
            primal = copy(tensor)
            if tensor.requires_grad and _differentiable(primal):
                return fwad.make_dual(primal, _ramp(primal)).clone()
            return primal

        with fwad.dual_level():
            result = _call(op, op.op, *_arguments(sample, dual))
            duals = filter(_differentiable, tensors_in(result))
            return [fwad.unpack_dual(output).tangent for output in duals]

    return program if op.supports_forward_ad else None


VALUE_FORMS = (plain, consumed, inference, noncontiguous, in_place, out)
DERIVATIVE_FORMS = (gradient, tangent)
