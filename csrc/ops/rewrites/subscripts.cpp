// x[i], x[:, i, j] and the like, with tensors of integers as subscripts, in terms of index_select.
// Assignments to them, and their gradients, in terms of scatters.
#include "ops/index_ranges.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

using at::Tensor;

// Subscripts for neighbouring dimensions, which can be seen as one.
struct Subscripts {
  Tensor self;
  int64_t first = 0;
  std::vector<Tensor> indices;
  Dims shape;  // That the indices broadcast to.

  // (self, indices, ...)
  static std::optional<Subscripts> parse(Arguments args) {
    Subscripts parsed{args[0].toTensor(), 0, {}, {}};
    const Tensor& self = parsed.self;
    const auto list = args[1].toListRef();
    if (!is_traceable(self) || std::ssize(list) > self.dim()) return std::nullopt;
    for (int64_t dim = 0; dim < std::ssize(list); ++dim) {
      const Tensor index = optional_tensor(list[dim]);
      if (!index.defined()) continue;
      if (parsed.indices.empty()) parsed.first = dim;
      const bool follows =
          dim == parsed.first ||
          (dim == parsed.end() && self.stride(dim - 1) == self.stride(dim) * self.size(dim));
      if (!follows || !is_traceable(index) || index.scalar_type() != c10::kLong ||
          !broadcast_into(parsed.shape, index.sizes()))
        return std::nullopt;
      parsed.indices.push_back(index);
    }
    const Dims sizes = parsed.result_sizes();
    const bool usable = !parsed.shape.empty() && sizes.size() <= kMaxRank &&
                        is_worth_indexing_lazily(elements_of(sizes));
    return usable ? std::optional(std::move(parsed)) : std::nullopt;
  }

  int64_t end() const { return first + std::ssize(indices); }

  // One number for each of self's dimensions, with `middle` in place of the subscripted ones.
  Dims around(c10::IntArrayRef middle, c10::IntArrayRef numbers) const {
    Dims all(numbers.slice(0, first));
    all.append(middle.begin(), middle.end());
    all.append(numbers.begin() + end(), numbers.end());
    return all;
  }
  Dims result_sizes() const { return around(shape, self.sizes()); }

  // A negative subscript counts from the end.
  Interval valid(size_t which) const {
    const int64_t size = self.size(first + static_cast<int64_t>(which));
    return {-size, size - 1};
  }

  bool in_range(const Op& op, decltype(checked_range) range_of = checked_range) const {
    for (size_t which = 0; which < indices.size(); ++which) {
      if (!range_of(indices[which], valid(which), op).within(valid(which))) return false;
    }
    return true;
  }

  Tensor table() const {
    const int64_t size = c10::multiply_integers(self.sizes().slice(first, indices.size()));
    return self.as_strided(around(size, self.sizes()),
                           around(self.stride(end() - 1), self.strides()));
  }

  // Positions in the table, in one dimension.
  Tensor positions() const {
    Tensor combined;
    for (size_t which = 0; which < indices.size(); ++which) {
      const int64_t size = valid(which).high + 1;
      Tensor index = indices[which];
      if (may_be_negative(index))
        index = index.add(size).where(index.lt(0), index).clamp(0, size - 1);
      combined = combined.defined() ? combined.mul(size).add(index) : index;
    }
    return combined.reshape(-1);
  }

  // ATen makes the result with a TensorIterator, over operands of these shapes.
  Dims result_strides() const {
    const Dims sizes = result_sizes();
    std::vector<Tensor> views{
        self.as_strided(sizes, around(Dims(shape.size(), 0), self.strides()))};
    for (const Tensor& index : indices)
      views.push_back(index.expand(shape).view(around(shape, Dims(self.dim(), 1))));
    c10::SmallVector<IteratorOperand, 4> operands;
    for (const Tensor& view : views) operands.push_back({&view, false});
    return iterator_strides(sizes, operands);
  }

 private:
  static bool may_be_negative(const Tensor& index) {
    const TraceLock lock;
    return known_range(index).low < 0;
  }
};

Results select_positions(Arguments args) {
  const Subscripts subscripts = *Subscripts::parse(args);
  const Tensor picked = subscripts.table().index_select(subscripts.first, subscripts.positions());
  return {with_eager_strides(picked.view(subscripts.result_sizes()), subscripts.result_strides())};
}

bool record_subscripts(const Call& call) {
  const auto subscripts = Subscripts::parse(call.args);
  if (!subscripts) return record_indexing_by_mask(call);
  // Until there is a kernel, ATen's index_select may copy a table that is not contiguous.
  const Tensor& self = subscripts->self;
  const bool replays_quickly = self.is_contiguous() || self.dim() == 1 ||
                               self.numel() <= c10::multiply_integers(subscripts->result_sizes());
  return replays_quickly && subscripts->in_range(call.op) && record_parts(call, select_positions);
}

// (self, indices, values, accumulate, ...)
Results put_at_positions(Arguments args) {
  const Subscripts subscripts = *Subscripts::parse(args);
  const Tensor positions = subscripts.positions();
  const Dims sizes = subscripts.around(positions.numel(), subscripts.self.sizes());
  const Tensor terms = args[2].toTensor().reshape(sizes);
  if (args[3].toBool()) {
    subscripts.table().index_add_(subscripts.first, positions, terms);
  } else {
    const Dims along = subscripts.around(positions.numel(), Dims(subscripts.self.dim(), 1));
    subscripts.table().scatter_(subscripts.first, positions.view(along).expand(sizes), terms);
  }
  return {subscripts.self};
}

// Overwriting gains only by what fuses into it, which takes a table that is a whole storage.
bool fuses_into_overwrite(const Tensor& self, const Tensor& values) {
  const TraceLock lock;
  return readable(self) && self.nbytes() == cell_of(self).storage->nbytes() && is_pending(values) &&
         !cell_of(values).current->producer->opaque();
}

// Eager walks its operands in memory order, which decides whose term a repeated position keeps.
bool is_walked_in_order(const Subscripts& subscripts, const Tensor& values) {
  const auto in_order = [](const Tensor& operand) {
    return std::ranges::is_sorted(layout_of(operand).memory_order());
  };
  return subscripts.shape.size() == 1 ||
         (in_order(values) && std::ranges::all_of(subscripts.indices, in_order));
}

// On several threads eager writes in no fixed order, so its bits need not be kept.
bool record_put(const Call& call) {
  if (must_match_eager_bits() || settings().verify) return false;
  const auto subscripts = Subscripts::parse(call.args);
  if (!subscripts) return false;
  const Tensor& self = subscripts->self;
  const Tensor& values = call.tensor(2);
  const auto aliases = [&](const Tensor& other) { return share_storage(other, self); };
  if (!is_wide_float(self) || !is_traceable(values) || values.scalar_type() != self.scalar_type() ||
      !values.sizes().equals(subscripts->result_sizes()) || !layout_of(self).injective() ||
      aliases(values) || std::ranges::any_of(subscripts->indices, aliases)) {
    return false;
  }
  // Sums have other bits than ATen's, so this must not depend on who else can reach the operands.
  if (call.args[3].toBool())
    return subscripts->in_range(call.op, measured_range) && run_decomposed(call, put_at_positions);
  return is_walked_in_order(*subscripts, values) && fuses_into_overwrite(self, values) &&
         subscripts->in_range(call.op) && record_parts(call, put_at_positions);
}

}  // namespace

void add_subscript_rewrites(Handlers& handlers) {
  handlers["index.Tensor"] = record_subscripts;
  handlers["index_put_"] = handlers["_index_put_impl_"] = [](const Call& call) {
    return record_put(call) || (!call.args[3].toBool() && (record_parts(call, put_by_mask) ||
                                                           record_assignment_by_mask(call)));
  };
}

}  // namespace torchy
