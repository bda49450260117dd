// How a reduction finds loops to run along.
//
// - A short one gets a nested loop of its own, and then fuses like a pointwise op.
// - Any other runs along the kernel's row, which the first of them chooses: the axes that its
//   result is broadcast along, as in a softmax, or else new ones.
#include <algorithm>
#include <bit>

#include "cost/fusion.h"
#include "schedule/builder.h"

namespace torchy {
namespace {

// Reduced dimensions that can be run through as one.
struct Run {
  int64_t size;
  int64_t stride;
  int64_t index_stride;  // Arg reductions count positions in logical order.
};

bool tracks_index(const Node& node) { return node.reduce >= ReduceKind::kArgmax; }

// From the slowest to the fastest.
c10::SmallVector<Run, 4> reduced_runs(const Node& node, bool merge) {
  const Layout& layout = node.inputs.front().layout;
  std::array<int64_t, kMaxRank> index_strides{};
  int64_t count = tracks_index(node) ? 1 : 0;
  for (int dim = layout.rank() - 1; dim >= 0; --dim) {
    if (!Axes::contains(node.reduced_dims, dim)) continue;
    index_strides[dim] = count;
    count *= layout.sizes[dim];
  }
  c10::SmallVector<Run, 4> runs;
  for (const int dim : layout.memory_order()) {
    if (!Axes::contains(node.reduced_dims, dim)) continue;
    Run run{layout.sizes[dim], layout.strides[dim], index_strides[dim]};
    if (merge && !runs.empty() && runs.back().stride == run.stride * run.size &&
        runs.back().index_stride == run.index_stride * run.size) {
      run.size *= runs.pop_back_val().size;
    }
    runs.push_back(run);
  }
  return runs;
}

// How many passes over the row must end before an instruction has its value.
int passes_before(const Program& program, int instruction) {
  std::vector<int> passes(instruction + 1);
  for (int at = 0; at <= instruction; ++at) {
    for (const int arg : program.code[at].args) passes[at] = std::max(passes[at], passes[arg]);
    passes[at] += int{program.code[at].reduces_row()};
  }
  return passes.back();
}

}  // namespace

int Builder::expand_reduction(Node& node, AxisSet axes, Projection project) {
  const Operand& source = node.inputs.front();
  const int64_t extent = reduced_extent(node);
  const bool per_row = (axes & ~domain.with(Role::kOuter)) == 0;
  const bool one_run = reduced_runs(node, /*merge=*/true).size() <= 1;
  const bool fits_row = per_row && (extent > kMaxUnrolledExtent || !one_run) && !node.serial &&
                        !scatters_ && choose_row(node, axes);
  int nested = -1;
  if (!fits_row) {
    const bool affordable = redundancy(axes) <= kMaxUnrolledExtent || domain_size() < kSmallDomain;
    // A sum over a few rows is split by its terms' count alone, so one thread might do all of this.
    const bool starves = extent > kMaxUnrolledExtent &&
                         domain.size(domain.with(Role::kOuter)) < kMinMultiPassRows &&
                         domain_size() * extent >= 2 * kElementsPerPart;
    if (extent <= kMaxNestedExtent && affordable && one_run && !starves) {
      nested = domain.add(Role::kNested, extent);
    }
    if (nested < 0) return obstruct(*node.value(), "it reduces other dimensions than its reader");
  }

  Address input = project(source.layout.offset, [&](int dim) {
    return Axes::contains(node.reduced_dims, dim) ? 0 : source.layout.strides[dim];
  });
  Address index;
  const AxisSet loop = fits_row ? domain.with(Role::kInner) : AxisSet{extent > 1} << nested;
  if (!run_along(node, loop, input, index)) return kFailed;

  const int cost_before = cost_;
  Instruction reduce{Opcode::kReduce, node.layout().dtype, {},        nested,
                     nullptr,         node.reduce,         node.parts};
  reduce.args.push_back(instance(source.value, source.layout.dtype, input, axes | loop));
  if (abandoned()) return kFailed;
  const bool is_root = depth_ == 0;
  if (fits_row && !is_root && row_reductions_ >= kMaxPasses &&
      passes_before(program, reduce.args.front()) >= kMaxPasses) {
    return obstruct(*node.value(), "it would take one pass too many over the row");
  }
  if (tracks_index(node)) reduce.args.push_back(index_at(index));
  row_reductions_ += fits_row ? 1 : 0;
  cost_ = cost_before + (cost_ - cost_before + 1) * static_cast<int>(std::min<int64_t>(extent, 4));
  return program.emit(std::move(reduce));
}

// Reductions that share their terms and their index also share their search.
int Builder::index_at(const Address& address) {
  const auto found = std::ranges::find_if(program.code, [&](const Instruction& instruction) {
    return instruction.opcode == Opcode::kReduce && instruction.args.size() == 2 &&
           program.accesses[program.code[instruction.args[1]].operand].address == address;
  });
  return found != program.code.end() ? found->args[1]
                                     : access(Opcode::kIndex, nullptr, c10::kLong, address);
}

bool Builder::choose_row(const Node& node, AxisSet axes) {
  const int64_t extent = reduced_extent(node);
  if (const AxisSet row = domain.with(Role::kInner); row != 0) {
    return domain.size(row) == extent && redundancy(axes) <= kMaxUnrolledExtent;
  }
  const AxisSet outer = domain.with(Role::kOuter);
  const AxisSet broadcast = outer & ~axes;
  if (domain.size(broadcast) == extent) {
    const bool trailing = std::bit_width(broadcast) == std::bit_width(outer);
    const bool parallel =
        domain.size(axes) >= kMinMultiPassRows || domain_size() <= kMaxMultiPassRow;
    return parallel && node.parts <= 1 &&
           extent <= (trailing ? kMaxMultiPassRow : kMaxMultiPassColumn) &&
           promote_to_row(broadcast);
  }
  if (redundancy(axes) > kMaxUnrolledExtent) return false;
  const auto runs = reduced_runs(node, /*merge=*/false);
  if (domain.count + runs.size() > kMaxAxes) return false;
  for (const Run& run : runs) domain.add(Role::kInner, run.size);
  return true;
}

bool Builder::promote_to_row(AxisSet axes) {
  if ((extending_ && domain.size(axes) <= kMaxUnrolledExtent) || axes == domain.with(Role::kInner))
    return true;
  const AxisSet outer = domain.with(Role::kOuter);
  if (domain.with(Role::kInner) != 0 || (axes & ~outer) != 0) return false;
  // Running down wide columns would slow the work that the kernel already has.
  const bool trailing = std::bit_width(axes) == std::bit_width(outer);
  if (extending_ && !trailing && domain.size(outer & ~axes) > kMaxSiblingColumns) return false;
  for (int axis = 0; axis < domain.count; ++axis) {
    if (Axes::contains(axes, axis)) domain.roles[axis] = Role::kInner;
  }
  return true;
}

// Deals the loop's axes out to the reduced dimensions, fastest first.
bool Builder::run_along(Node& node, AxisSet loop, Address& input, Address& index) {
  auto runs = reduced_runs(node, /*merge=*/true);
  for (int axis = domain.count - 1; axis >= 0; --axis) {
    if (!Axes::contains(loop, axis)) continue;
    Run& run = runs.back();
    const int64_t extent = domain.extents[axis];
    if (run.size % extent != 0) {
      const auto verdict = extent % run.size == 0 ? Placement::kFactor : Placement::kUnknown;
      ask_for({verdict, axis, run.size}, *node.value());
      return false;
    }
    input.strides[axis] = run.stride;
    index.strides[axis] = run.index_stride;
    run = {run.size / extent, run.stride * extent, run.index_stride * extent};
    if (run.size == 1) runs.pop_back();
  }
  return true;
}

}  // namespace torchy
