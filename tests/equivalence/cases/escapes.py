"""Memory shared with, or copied to, code outside PyTorch is current at every statement."""

import copy
import ctypes
import io
import pickle

import numpy as np
import torch
from support.values import N, rand


def case_numpy_buffer_refilled_each_step():
    """Results computed from a from_numpy tensor ignore later writes to the array."""
    array = np.zeros(N, dtype=np.float32)
    x = torch.from_numpy(array)
    results = []
    for step in range(12):
        array[:] = np.arange(N) % 13 + step
        results.append((x * 2 + 1).sqrt() - x)
    array[:] = -1
    return results


def case_exported_array_sees_later_inplace_ops():
    """An array from numpy() shows each in-place op at once, with no further tensor access."""
    x = rand(N) * 2
    array = x.numpy()
    seen = []
    for step in range(10):
        x.mul_(0.5).add_(step)
        x[step::5].neg_()
        seen.append(array.copy())
    return seen


def case_export_after_read_then_write():
    """Writing to an array exported after an op was issued does not change that op's result."""
    x = rand(N)
    first = (x + 1) * (x - 1)
    second = x[1::2].abs() + 3
    x[:3000].numpy()[:] = 9
    return first, second, x * 1.5


def case_frombuffer_shares_both_ways():
    """A bytearray and its frombuffer tensor see each other's writes in program order."""
    raw = bytearray(range(256)) * 17
    x = torch.frombuffer(raw, dtype=torch.uint8, offset=3)
    before = x.int() * 3 + 1
    raw[100:2100] = bytes(2000)
    after = x.int() * 3 + 1
    x.add_(200).bitwise_xor_(5)
    return list(raw), before, after


def case_dlpack_shares_both_ways():
    """DLPack consumers and producers share memory with the tensor in program order."""
    x = rand(N) * 2 + 1
    twin = torch.from_dlpack(x)
    array = np.from_dlpack(x)
    before = twin * twin + 1
    x.sub_(3).mul_(2)
    seen = array.copy()
    source = np.linspace(-1, 1, N, dtype=np.float32)
    mixed = torch.from_dlpack(source) * 4 + twin
    source[:] = 0
    return seen, before, mixed


def case_storage_object_written_directly():
    """Writes through a storage object are ordered against ops on the tensor."""
    x = torch.arange(N, dtype=torch.int32) * 3 + 1
    storage = x.untyped_storage()
    first = x * 2 - 5
    storage[4] = 255
    second = x * 2 - 5
    x.add_(1)
    byte = storage[8]
    snapshot = storage.clone()
    third = x - 7
    storage.fill_(1)
    return first, second, third, byte, x, torch.empty(0, dtype=torch.int32).set_(snapshot)


def case_data_ptr_points_at_current_values():
    """Memory at data_ptr() holds the result, and writing it leaves earlier results alone."""
    x = rand(N) * 2 + 1
    earlier = x * x - 2
    raw = (ctypes.c_float * N).from_address(x.data_ptr())
    seen = np.array(raw)
    ctypes.memset(x.data_ptr(), 0, 4 * 1000)
    return seen, earlier, x + 1


def case_share_memory_keeps_values_and_views():
    """share_memory_ moves a computed tensor without losing values or its views."""
    x = rand(N) * 3 - 1
    view = x[5::2]
    before = view * 2 + 1
    x.share_memory_()
    view.add_(10)
    return x.is_shared(), view.is_shared(), before.is_shared(), before, x


def case_save_and_pickle_take_snapshots():
    """torch.save and pickle record the values of that moment, and save keeps view sharing."""
    base = rand(65, 67) * 2 + 1
    column = base[:, 3]
    column.mul_(5)
    stream = io.BytesIO()
    torch.save({"base": base, "column": column}, stream)
    base.add_(1)
    blob = pickle.dumps(base.t())
    base.zero_()
    stream.seek(0)
    loaded = torch.load(stream)
    loaded["column"].sub_(100)
    restored = pickle.loads(blob)
    return loaded, restored, restored.stride(), loaded["column"].storage_offset()


def case_deepcopy_of_computed_tensors():
    """deepcopy detaches from the original but keeps aliasing among the copied tensors."""
    x = rand(N) * 2 + 1
    x.clamp_(min=0)
    group = copy.deepcopy([x, x[10:], x])
    shallow = copy.copy(x)
    x.sub_(5)
    group[1].mul_(3)
    return group, group[0] is group[2], shallow, x


def case_python_conversions_observe_current_values():
    """tolist, item, bool, int, format, repr and indexing by a tensor all see current values."""
    x = torch.arange(N) * 3 - 7
    seen = []
    for step in range(8):
        x.add_(step).remainder_(1001)
        total = (x * 2 + 1).sum()
        seen.append((x[-3:].tolist(), total.item(), bool(total % 3), int(x.max()), f"{total:d}"))
        seen.append(("abcdefg"[total % 7], repr(x - 1), 5 in x * 5, len(range(x[step]))))
    return seen
