// cat and padding are copies into parts of a new value; flip is a copy with negative
// strides.
#include "ops/movement.h"

#include <ATen/ops/full.h>

#include "core/thread_state.h"
#include "cost/fusion.h"
#include "ops/recording.h"
#include "ops/strides.h"

namespace torchy {
namespace {

constexpr size_t kMaxPieces = 128;
constexpr size_t kMaxStoredPieces = 8;

Operand join(c10::ArrayRef<at::Tensor> pieces, int64_t dim, const Layout& whole, const Op& op) {
  Value* value = nullptr;
  int64_t start = 0;
  for (const at::Tensor& piece : pieces) {
    value = place(read_best(piece), whole, start * whole.strides[dim], value,
                  &piece == &pieces.back() ? &op : nullptr);
    start += piece.size(dim);
  }
  return {value, whole};
}

// The keys or values of a decoder, which gain a few positions at every step.
bool extends_cache(c10::ArrayRef<at::Tensor> pieces, int64_t dim) {
  const at::Tensor& cache = pieces.front();
  return pieces.size() == 2 && cache.dim() == 4 && dim < 3 && cache.is_contiguous() &&
         cache.numel() >= kLargeDomain && cell_of(cache).attended &&
         pieces.back().size(dim) <= spare_positions(cache.size(dim));
}

// The cache is kept in a temporary with room to spare, of which the tensor that the user sees is a
// pending relayout. So the next step writes only its own positions.
Operand extend_cache(const at::Tensor& cache, const at::Tensor& more, int64_t dim, const Op& op) {
  const int64_t length = cache.size(dim);
  const int64_t total = length + more.size(dim);
  Operand held = read_best(cache);
  Dims capacity(cache.sizes());
  capacity[dim] = held.value->nbytes / (held.layout.nbytes() / length);
  Layout room = Layout::contiguous(held.layout.dtype, capacity);
  const Layout filled{room.dtype, 0, held.layout.sizes, room.strides};
  Value* base = held.value;
  if (capacity[dim] < total || room.nbytes() != base->nbytes ||
      !held.layout.same_elements(filled)) {
    capacity[dim] = total + spare_positions(total);
    room = Layout::contiguous(room.dtype, capacity);
    base = place(std::move(held), room, 0, nullptr, nullptr);
  }
  Value* value = place(read_best(more), room, length * room.strides[dim], base, &op);
  room.sizes[dim] = total;
  ++counters().rewrites["growing_cache"];
  return {value, room};
}

// Legacy empty tensors, which cat skips, still have a say in its dtype and memory format.
bool record_cat(const Call& call) {
  const std::vector<at::Tensor> all = call.args[0].toTensorVector();
  if (all.empty() || all.size() > kMaxPieces) return false;
  at::Tensor result;
  {
    const Recording recording;
    std::vector<at::Tensor> pieces;
    auto format = all.front().suggest_memory_format();
    for (const at::Tensor& tensor : all) {
      if (tensor.scalar_type() != all.front().scalar_type()) return false;
      if (tensor.suggest_memory_format() != format) format = c10::MemoryFormat::Contiguous;
      if (tensor.is_cpu() && tensor.layout() == c10::kStrided && tensor.sizes().equals({0}))
        continue;
      if (!readable(tensor, Numbers::kAny)) return false;
      pieces.push_back(tensor);
    }
    if (pieces.empty() ||
        (pieces.size() > kMaxStoredPieces && std::ranges::none_of(pieces, is_pending)))
      return false;
    const int64_t rank = pieces.front().dim();
    const int64_t dim = call.args[1].toInt() + (call.args[1].toInt() < 0 ? rank : 0);
    if (dim < 0 || dim >= rank) return false;
    Dims sizes(pieces.front().sizes());
    int64_t length = 0;
    for (const at::Tensor& piece : pieces) {
      if (piece.dim() != rank) return false;
      length += sizes[dim] = piece.size(dim);
      if (!piece.sizes().equals(sizes)) return false;
    }
    sizes[dim] = length;

    const Layout eager{pieces.front().scalar_type(), 0, sizes, strides_in_format(sizes, format)};
    const Operand joined = extends_cache(pieces, dim)
                               ? extend_cache(pieces.front(), pieces.back(), dim, call.op)
                               : join(pieces, dim, layout_for(eager, pieces.front()), call.op);
    result = tensor_for(with_strides(joined, eager), eager);
  }
  return call.finish(std::move(result));
}

bool record_pad(const Call& call) {
  const at::Tensor& input = call.tensor(0);
  if (!call.args[1].isIntList()) return false;
  const auto pads = call.args[1].toDimVector();
  at::Tensor result;
  {
    const Recording recording;
    if (!readable(input) || pads.size() % 2 != 0 ||
        std::cmp_greater(pads.size(), 2 * input.dim()) ||
        std::ranges::any_of(pads, [](int64_t pad) { return pad < 0 || pad > kLargestPad; })) {
      return false;
    }
    Dims sizes(input.sizes());
    Dims starts(sizes.size(), 0);
    for (size_t pair = 0; pair < pads.size() / 2; ++pair) {
      starts[sizes.size() - 1 - pair] = pads[2 * pair];
      sizes[sizes.size() - 1 - pair] += pads[2 * pair] + pads[2 * pair + 1];
    }
    const bool grows = !input.sizes().equals(sizes);
    const Layout eager{
        input.scalar_type(), 0, sizes,
        grows ? strides_in_format(sizes, input.suggest_memory_format()) : preserved_strides(input)};
    if (!grows) {
      const std::optional<Operand> direct = read_through(input);
      auto node = copy_node(direct ? *direct : read(input), eager.dtype);
      node->relayout = direct.has_value();
      result = tensor_for(append(std::move(node), eager, direct ? nullptr : &call.op).value, eager);
    } else {
      const Layout computed = layout_for(eager, input);
      at::Tensor background;
      {
        const BareDispatch captured(/*capture=*/true);
        const Scoped<bool> uncounted(this_thread.decomposing, true);
        background = at::full(computed.numel(), call.args[2].toScalar(), input.options());
      }
      const int64_t offset =
          std::inner_product(starts.begin(), starts.end(), computed.strides.begin(), int64_t{0});
      Value* value = place(read_best(input), computed, offset, read(background).value, &call.op);
      result = tensor_for(with_strides({value, computed}, eager), eager);
    }
  }
  return call.finish(std::move(result));
}

bool record_flip(const Call& call) {
  const at::Tensor& input = call.tensor(0);
  at::Tensor result;
  {
    const Recording recording;
    if (!readable(input, Numbers::kAny)) return false;
    c10::SmallVector<int64_t, kMaxRank> dims;
    for (int64_t dim : call.args[1].toDimVector()) {
      dim += dim < 0 ? input.dim() : 0;
      if (dim < 0 || dim >= input.dim() || std::ranges::count(dims, dim) > 0) return false;
      dims.push_back(dim);
    }
    Operand source = read_best(input);
    for (const int64_t dim : dims) {
      source.layout.offset += (source.layout.sizes[dim] - 1) * source.layout.strides[dim];
      source.layout.strides[dim] *= -1;
    }
    const Layout eager{input.scalar_type(), 0, Dims(input.sizes()), preserved_strides(input)};
    result =
        tensor_for(append(copy_node(std::move(source), eager.dtype), eager, &call.op).value, eager);
  }
  return call.finish(std::move(result));
}

}  // namespace

Layout layout_for(const Layout& eager, const at::Tensor& input) {
  const std::optional<Operand> direct = read_through(input);
  if (!direct || !direct->layout.injective()) return eager;
  const Layout computed = eager.laid_out_like(direct->layout);
  return computed.same_elements(eager) ? eager : computed;
}

Value* place(Operand piece, const Layout& whole, int64_t offset, Value* base,
             const Op* counted_as) {
  const Layout part{whole.dtype, offset, piece.layout.sizes, whole.strides};
  auto node = copy_node(std::move(piece), whole.dtype);
  node->partial = part.numel() != whole.numel();
  node->base = node->partial ? base : nullptr;
  node->outputs.push_back(new_output(part, whole.nbytes()));
  return append(std::move(node), counted_as)->value();
}

void add_movement_handlers(Handlers& handlers) {
  handlers["cat"] = record_cat;
  handlers["constant_pad_nd"] = record_pad;
  handlers["flip"] = record_flip;
}

}  // namespace torchy
