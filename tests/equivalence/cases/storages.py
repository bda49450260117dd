"""Versions belong to the storage, whichever tensor, dtype or storage object reaches it."""

import copy

import torch
from support.values import LARGE, N, layout, outcome, rand
from torch import nn


def case_every_version_of_a_storage_stays_readable():
    x = rand(N) * 1
    versions = []
    for step in range(9):
        x[step * 400 : step * 400 + 900].add_(step)
        versions.append(x * 1)
    return [versions[index].tolist()[::41] for index in (4, 8, 0, 6, 2, 7, 1, 5, 3)], x


def case_old_version_is_read_after_the_new_one_is_stored():
    x = rand(LARGE) * 1
    x.data_ptr()
    old = x * 2 + 1
    x.mul_(3).sub_(1)
    x.data_ptr()
    older_sum = (old > 0).sum()
    x.zero_()
    x.data_ptr()
    return older_sum, old, x


def case_swap_through_a_temporary():
    a, b = rand(LARGE) * 1, rand(LARGE, seed=1) * 1
    for _ in range(3):
        a.data_ptr(), b.data_ptr()
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)
        del kept
        a.add_(1)
    return a, b


def case_each_tensor_is_updated_from_the_other():
    a, b = rand(LARGE) * 1, rand(LARGE, seed=1) * 1
    for _ in range(3):
        a.data_ptr(), b.data_ptr()
        from_a, from_b = a.flip(0) * 0.5, b.roll(3) * 0.5
        a.add_(from_b)
        b.sub_(from_a)
    return b, a


def case_large_shifted_update_of_stored_memory():
    x = rand(LARGE) * 1
    for _ in range(3):
        x.data_ptr()
        x[1:] = x[:-1] * 0.5
        x.data_ptr()
        x[:-7] += x[7:] * 0.25
        x.data_ptr()
        x -= x[5].clone()
    return x


def case_overlap_that_eager_does_not_detect():
    """Eager walks such operands in order, so later elements see the earlier writes."""
    x = torch.arange(60.0).view(6, 10) * 1
    x[1:, :5].add_(x[:-1, :5])
    y = torch.arange(60).view(6, 10) * 1
    y[1:, ::2].copy_(y[:-1, ::2])
    z = torch.arange(12.0).view(3, 4) + 1
    z.mul_(z[0].expand(3, 4))
    return x, y, z


def case_write_to_windows_that_overlap_themselves():
    x, y = torch.arange(20.0) * 1, torch.arange(20) * 1
    x.unfold(0, 4, 2).add_(1)
    y.as_strided((5, 5), (1, 1)).mul_(2)
    filled = torch.ones(7) * 2
    filled[:3].expand(4, 3).fill_(5)
    return x, y, filled


def case_partial_write_keeps_the_rest_of_a_dead_base():
    base = rand(67, 71) * 2
    column, rest = base[:, 3], base[5:]
    del base
    column.zero_()
    return rest, column.as_strided((67 * 71,), (1,), 0)


def case_window_with_as_many_elements_as_its_storage():
    """It has the storage's element count without covering it."""
    x = torch.arange(16.0) + 1
    x.as_strided((4, 4), (2, 1)).fill_(0)
    y = torch.arange(16.0) + 1
    y[:4].expand(4, 4).zero_()
    return x, y


def case_dtype_views_read_and_write_the_same_bytes():
    x = rand(4100) * 2
    bits, raw, wide = x.view(torch.int32), x.view(torch.uint8), x.view(torch.int64)
    before = bits + 1
    bits.bitwise_and_(0x7FFFFFFF)
    absolute = x * 1
    raw[::4].zero_()
    x[1::2].neg_()
    return before, absolute, wide >> 3, raw + 1, x.view(torch.int16)[1::2] * 1, x


def case_dtype_view_of_a_large_unstored_result():
    x = rand(LARGE + 1)
    same_width = ((x * 2).view(torch.int32) >> 23) & 255
    narrower = (x + 1).view(torch.int16).max()
    truth = (x > 0).view(torch.uint8) + 1
    return same_width, narrower, truth, (x - 1).view(torch.int64) ^ 1


def case_complex_view_of_a_real_result():
    x = rand(N, 2) * 2
    z = torch.view_as_complex(x)
    before = x + 1
    z.mul_(1j)
    x[:, 0].add_(1)
    return before, z * 2, z.real + 1, z.conj().imag * 2, x


def case_negative_view_is_honoured():
    x = rand(N) * 2
    negated = torch._neg_view(x)
    before = negated + 1
    negated.add_(3)
    return before, negated.clone(), negated.amax(), torch.cat([negated, x]), x


def case_address_is_stable_across_inplace_ops():
    stable = []
    for size in (7, N, LARGE):
        x = rand(size) * 2
        address = x.data_ptr()
        reader = x + 1
        x.mul_(2).add_(reader)
        stable.append(x.data_ptr() == address)
        x.copy_(x.flip(0))
        stable.append(x.data_ptr() == address)
        x.zero_()
        torch.add(reader, 1, out=x)
        stable.append(x.untyped_storage().data_ptr() == address)
    return stable


def case_live_results_have_distinct_aligned_addresses():
    x = rand(N)
    results = [x * 2, x * 2, x.clone(), torch.zeros(N), torch.zeros(N), torch.empty(N)]
    addresses = [result.data_ptr() for result in results]
    return len(set(addresses)), [address % 64 for address in addresses]


def case_storage_identity_is_stable():
    x = rand(N) * 2
    view = x[3:]
    flags = [x.is_set_to(x.detach()), torch._C._is_alias_of(x, view), x.is_set_to(x + 0)]
    storage = x.untyped_storage()
    x.add_(1)
    return flags, storage is view.untyped_storage(), storage._cdata == x.untyped_storage()._cdata


def case_storage_object_kept_across_writes():
    x = torch.arange(64, dtype=torch.uint8) + 1
    storage = x.untyped_storage()
    x.add_(1)
    listed = storage.tolist()
    x.mul_(2)
    cloned = storage.clone()
    x.add_(3)
    del x
    return listed, cloned.tolist(), storage.tolist()


def case_storage_slice_aliases_its_parent():
    x = torch.arange(256, dtype=torch.int32) * 2
    part = torch.empty(0, dtype=torch.int32).set_(x.untyped_storage()[64:512])
    from_whole, from_part = x + 1, part + 1
    part.add_(1000)
    middle = x * 2
    x.neg_()
    return part * 3, middle, from_part, from_whole, x


def case_storage_copied_into_and_byteswapped():
    x, y = torch.arange(N, dtype=torch.int32) + 1, torch.arange(N, dtype=torch.int32) * 7
    before = x * 2
    x.untyped_storage().copy_(y.untyped_storage())
    between = x * 2
    x.untyped_storage().byteswap(torch.int32)
    return x + 0, between, before


def case_storage_freed_and_regrown():
    """Sharded training frees a parameter's memory in this way while results are outstanding."""
    x = rand(N) * 2
    storage = x.untyped_storage()
    before = x + 1
    storage.resize_(0)
    size = storage.nbytes()
    storage.resize_(4 * N)
    x.copy_(before * 2)
    after = x - 1
    storage.resize_(8 * N)
    return size, after, before, x


def case_copy_on_write_clones_part_on_first_write():
    x = rand(N) * 2
    before = x + 1
    twin = torch._lazy_clone(x)
    from_twin = twin * 3
    x.add_(1)
    third = torch._lazy_clone(twin)
    twin[::2].zero_()
    return from_twin, third + 0, twin, before, x


def case_copy_on_write_survives_being_read():
    x = rand(N)
    twin = torch._lazy_clone(x)
    doubled = (twin * 2 + x).tolist()
    shared = torch._C._is_cow_tensor(x), torch._C._is_cow_tensor(twin)
    later = twin - 1
    twin.numpy()[:] = 0
    return doubled, shared, later, x


def case_batch_norm_parts_copy_on_write_statistics():
    mean, variance = torch.zeros(16), torch.ones(16)
    twins = torch._lazy_clone(mean), torch._lazy_clone(variance)
    nn.functional.batch_norm(rand(8, 16, 64, 64) + 1, *twins, training=True)
    return mean, variance, twins


def case_plain_tensor_takes_a_result_as_data():
    plain, parameter = rand(N), nn.Parameter(rand(N, seed=1))
    result = plain * 2 + 1
    plain.data = result
    parameter.data = parameter.data * 0.5
    result.add_(1)
    seen = plain.tolist()
    result.mul_(2)
    plain.sub_(3)
    return seen, plain * 1, result, parameter


def case_result_takes_other_data_before_it_is_read():
    source = rand(N)
    result = source * 2
    alias, user = result.detach(), result + 1
    result.data = source
    result.add_(1)
    return alias, user, result, source


def case_plain_holders_see_later_writes():
    """Each of these makes a second tensor on the storage without running an op."""
    x = rand(N) * 2
    holders = [nn.Parameter(x), x.as_subclass(torch.Tensor), torch.Tensor(x), x.data, copy.copy(x)]
    holders += [torch.empty(0).set_(x), torch.Tensor._make_subclass(torch.Tensor, x)]
    seen = []
    for holder in holders:
        x.add_(1)
        seen.append(holder.tolist()[::97])
    return seen


def case_set_to_nothing_and_to_itself():
    x = rand(N) * 2
    view, before = x[5:], x + 1
    x.set_()
    view.add_(1)
    y = rand(N) * 3
    y.set_(y[7:100:3])
    return layout(x), before, view, layout(y), y


def case_resize_between_unread_writes():
    x = rand(100) * 2
    x.add_(1)
    x.resize_(10)
    x.mul_(2)
    x.resize_(100)
    whole = x + 0
    x.resize_as_(rand(20, 20))
    x.view(-1)[100:] = 1
    empty = torch.zeros(0) + 1
    empty.resize_(5).fill_(2)
    return whole, x, empty


def case_metadata_changed_in_place_after_use():
    x = rand(6, 1, 7) * 2
    results = []
    for change in (
        lambda: x.squeeze_(1),
        lambda: x.t_(),
        lambda: x.unsqueeze_(0),
        lambda: x.transpose_(0, 2),
        lambda: x.as_strided_((5, 3), (2, 9), 4),
        lambda: x.detach_(),
    ):
        results.append(x + 1)
        change()
        x.add_(1)
    return results, layout(x), x._version, x


def case_module_conversion_replaces_unread_parameters():
    torch.manual_seed(0)
    layer = nn.Linear(8, 8)
    with torch.no_grad():
        layer.weight.mul_(2)
        before = layer.weight + 1
    layer.double().half().float()
    vector = nn.utils.parameters_to_vector(layer.parameters()).detach() * 2
    nn.utils.vector_to_parameters(vector, layer.parameters())
    vector.add_(1)
    return before, layer.state_dict()


def case_view_past_the_end_of_an_unread_storage():
    x = rand(10) * 2
    return outcome(lambda: x.as_strided((11,), (1,))), outcome(lambda: x[5:].view(torch.int64)), x
