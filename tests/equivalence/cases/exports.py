"""Every way in which memory leaves PyTorch, or is written by a kernel that runs at once."""

import array
import io
import mmap
import tempfile
import threading
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from support.values import LARGE, N, rand
from torch.utils import dlpack


def case_every_numpy_export_is_shared_both_ways():
    seen = []
    for export in (
        lambda t: t.numpy(),
        lambda t: t.numpy(force=True),
        lambda t: t.detach()[:].numpy(),
        lambda t: t.data.numpy(),
        np.asarray,
        np.from_dlpack,
    ):
        x = rand(N) * 2
        early = x + 1
        exported = export(x)
        late = x + 2
        exported[::2] = 7
        x.mul_(3)
        seen.append((exported.copy(), early, late))
    return seen


def case_every_import_is_shared_both_ways():
    seen = []
    for wrap in (torch.from_numpy, torch.as_tensor, torch.asarray, torch.from_dlpack):
        source = np.arange(LARGE, dtype=np.float32)
        x = wrap(source)[1:]
        before = x * 2 + 1
        source[:] = 3
        x.add_(before)
        seen.append((source[::1001].copy(), before[::1001]))
    return seen


def case_tensor_constructor_copies_at_once():
    source = np.arange(N, dtype=np.float32)
    copies = [torch.tensor(source), torch.as_tensor(source, dtype=torch.float64)]
    copies += [torch.from_numpy(source).clone(), torch.zeros(N).copy_(torch.from_numpy(source))]
    copies += [torch.cat([torch.from_numpy(source)] * 2), torch.ones(N) + torch.from_numpy(source)]
    source[:] = -1
    return copies


def case_zero_dim_array_as_an_operand():
    scale = np.array(2.0)
    result = rand(N) * torch.from_numpy(scale)
    scale[()] = 5
    return result


def case_round_trip_gives_two_storages_on_one_memory():
    x = rand(N) * 2
    twins = [torch.from_numpy(x.numpy()), dlpack.from_dlpack(dlpack.to_dlpack(x))]
    results = []
    for twin in twins:
        results += [x + 1, twin + 1]
        twin.mul_(2)
        results.append(x + 1)
        x.sub_(1)
        results.append(twin + 1)
    return results[::-1]


def case_capsule_is_consumed_after_further_writes():
    x = rand(N) * 2
    capsule = dlpack.to_dlpack(x)
    x.add_(1)
    before = x * 2
    twin = dlpack.from_dlpack(capsule)
    seen = twin.tolist()
    twin.zero_()
    return seen, before, x


def case_exported_array_outlives_its_tensor():
    x = rand(LARGE) * 2
    exported = x.numpy()
    x.add_(1)
    del x
    others = [(rand(LARGE, seed=seed) * 3).amax().item() for seed in range(3)]
    return exported.copy(), others


def case_out_and_foreach_write_exported_memory():
    x, y = rand(N) * 2, rand(N, seed=1)
    exported = x.numpy()
    torch.add(y, 1, out=x)
    first = exported.copy()
    torch._foreach_mul_([x, y], 2.0)
    second = exported.copy()
    x[5:50] = y[:45] * 2
    return first, second, exported.copy()


def case_python_buffers_are_shared():
    numbers, mapped = array.array("f", range(1024)), mmap.mmap(-1, 4096)
    x, y = (torch.frombuffer(buffer, dtype=torch.float32) for buffer in (numbers, mapped))
    before = x + y + 1
    numbers[5] = -1
    y.add_(x)
    return before, bytes(mapped)


def case_file_mapped_twice():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "values")
        path.write_bytes(bytes(4 * N))
        first, second = (torch.from_file(str(path), shared=True, size=N) for _ in range(2))
        before = second + 1
        first.add_(3)
        return path.read_bytes()[:16], second + 1, before


def case_loaded_tensors_are_written_in_order():
    stream = io.BytesIO()
    torch.save(rand(N) * 2, stream)
    stream.seek(0)
    x = torch.load(stream)
    exported = x.numpy()
    before = x * 2
    exported[:] = 1
    x.add_(1)
    return exported.copy(), before


def case_unaligned_memory_is_computed_on():
    raw = bytearray(1) + bytearray(np.arange(N, dtype=np.float32).tobytes())
    x = torch.frombuffer(raw, dtype=torch.float32, offset=1)
    return x * 2 + 1, (x + 1).amax()


def case_kernels_that_run_at_once_write_after_earlier_reads():
    index = torch.arange(0, N, 3)
    torch.manual_seed(0)
    seen = []
    for write in (
        lambda t: t.index_fill_(0, index, 2),
        lambda t: t.index_add_(0, index, t[index]),
        lambda t: t.scatter_(0, index, 1.5),
        lambda t: t.__setitem__(t > 0, 4),
        lambda t: t.__setitem__(index, -t[index]),
        lambda t: t.masked_scatter_(t > 0, torch.ones(N)),
        lambda t: t.cumsum_(0),
        lambda t: t.normal_(),
        lambda t: t.apply_(abs),
        lambda t: torch.sort(t.clone(), out=(t, torch.empty(N, dtype=torch.int64))),
        lambda t: F.dropout(t, inplace=True),
        lambda t: t[:4096].view(64, 64).tril_(),
    ):
        for x in (rand(N), rand(N) * 2):
            before = x + 1
            write(x)
            seen.append((x + 1, before))
    return seen


def case_writes_that_the_schema_does_not_declare():
    """Batch norm updates its statistics, and embedding renormalises its table."""
    x, mean, variance = rand(8, 5, 3) * 2, torch.zeros(5) + 1, torch.ones(5) * 2
    before = mean + variance
    F.batch_norm(x, mean, variance, training=True)
    between = mean + variance
    mean.mul_(2)
    torch.native_batch_norm(x, None, None, mean, variance, True, 0.5, 1e-5)
    F.instance_norm(x, mean, variance)
    table = rand(9, 4) * 3
    old_table = table + 0
    F.embedding(torch.arange(5), table, max_norm=1.0)
    return mean, variance, between, before, old_table, table


def case_write_through_numpy_on_another_thread():
    x = rand(N) * 2
    x.add_(1)
    before = x * x
    thread = threading.Thread(target=lambda: x.numpy().fill(3))
    thread.start()
    thread.join()
    return x + 1, before


def case_results_used_as_python_numbers_and_sizes():
    count = torch.tensor(2) + 1
    x = rand(N) * 2
    made = [torch.zeros(count), x[:count], x.narrow(0, count, 2), x.roll(int(count))]
    made += [torch.full((2,), count), torch.arange(count), torch.tensor([count, count * 2])]
    made += [x.clamp(max=count), torch.ones(3).fill_(count), x.masked_fill(x > 0, count)]
    count.add_(5)
    return made, np.float32(2) * (x + 1), complex(x[0] + 1), torch.equal(x + 1, 1 + x)


def case_sparse_and_opaque_holders_see_later_writes():
    values = torch.arange(4.0) + 1
    rows, columns = torch.tensor([0, 2, 4]), torch.tensor([0, 1, 0, 1])
    compressed = torch.sparse_csr_tensor(rows, columns, values, check_invariants=False)
    before = values * 2
    compressed.mul_(3)
    between = values * 2
    values.add_(1)
    opaque = (values * 2).to_mkldnn()
    values.add_(1)
    return compressed.to_dense(), between, before, opaque.to_dense()


def case_storage_slice_is_written_without_a_tensor():
    source = torch.full((64,), 9, dtype=torch.uint8).untyped_storage()
    seen = []
    for write in (lambda s: s.fill_(7), lambda s: s.copy_(source), lambda s: s.__setitem__(3, 1)):
        x = torch.arange(256, dtype=torch.uint8) + 1
        part = x.untyped_storage()[64:128]
        before = x * 2
        write(part)
        x.add_(1)
        seen.append((part.tolist(), before, x))
    return seen
