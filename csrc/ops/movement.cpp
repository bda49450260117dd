// cat and padding are copies into parts of a new value; flip is a copy with negative
// strides.
#include "ops/movement.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_pad_circular.h>
#include <ATen/ops/full.h>

#include "core/thread_state.h"
#include "cost/fusion.h"
#include "cost/providers.h"
#include "ops/capture.h"
#include "ops/library_calls.h"
#include "ops/recording.h"
#include "ops/rewrites/decompose.h"
#include "ops/strides.h"

namespace torchy {
namespace {

constexpr size_t kMaxPieces = 128;
constexpr size_t kMaxStoredPieces = 8;
constexpr int64_t kLargestPad = 1 << 20;

// The layout to build a result in: that of a temporary among its inputs, or else eager's.
Layout layout_for(const Layout& eager, const at::Tensor& input) {
  const std::optional<Operand> direct = read_through(input);
  if (!direct || !direct->layout.injective()) return eager;
  const Layout computed = eager.laid_out_like(direct->layout);
  return computed.same_elements(eager) ? eager : computed;
}

// Copies `piece` into `whole` at an offset, over what `base` holds.
Value* place(Operand piece, const Layout& whole, int64_t offset, Value* base,
             const Op* counted_as) {
  const Layout part{whole.dtype, offset, piece.layout.sizes, whole.strides};
  auto node = copy_node(std::move(piece), whole.dtype);
  node->partial = part.numel() != whole.numel();
  node->base = node->partial ? base : nullptr;
  node->outputs.push_back(new_output(part, whole.nbytes()));
  return append(std::move(node), counted_as)->value();
}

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

// A block of a padded result: where it lies, and the elements that it repeats.
struct Block {
  int64_t offset;
  Layout source;
};

// Adds the margins along one dimension to blocks that span the input there.
void add_margins(std::vector<Block>& blocks, int dim, std::array<int64_t, 2> pads, int64_t stride,
                 Edge edge) {
  for (size_t at = 0, count = blocks.size(); at < count; ++at) {
    blocks[at].offset += pads[0] * stride;
    const Block middle = blocks[at];
    const int64_t size = middle.source.sizes[dim];
    const int64_t step = middle.source.strides[dim];
    for (const int side : {0, 1}) {
      if (pads[side] == 0) continue;
      Block& margin = blocks.emplace_back(middle);
      const int64_t start = side == 0 ? -pads[0] : size;
      margin.offset += start * stride;
      margin.source.offset += source_of(start, size, edge) * step;
      margin.source.sizes[dim] = pads[side];
      margin.source.strides[dim] = edge == Edge::kReflect ? -step : 0;
    }
  }
}

// The result's sizes, if the call is valid and large enough to record.
std::optional<Dims> padded_sizes(const at::Tensor& input, c10::IntArrayRef pads, Edge edge) {
  const int64_t leading = input.dim() - std::ssize(pads) / 2;
  if (pads.size() % 2 != 0 || leading < 1 || leading > 2 ||
      !(input.scalar_type() == c10::kFloat || input.scalar_type() == c10::kDouble) ||
      (input.numel() < kLargeDomain && settings().backend != Backend::kJit))
    return std::nullopt;
  Dims sizes(input.sizes());
  for (int64_t at = 0; at < std::ssize(pads); ++at) {
    const int64_t dim = input.dim() - 1 - at / 2;
    const int64_t most =
        edge == Edge::kReplicate ? kLargestPad : input.size(dim) - int{edge == Edge::kReflect};
    if (pads[at] < 0 || pads[at] > most) return std::nullopt;
    sizes[dim] += pads[at];
  }
  return sizes;
}

Padding padding_of(const at::Tensor& input, c10::IntArrayRef sizes, int64_t padded_dims,
                   c10::MemoryFormat format) {
  const TraceLock lock;
  return {input.size(-1 - padded_dims),
          std::ranges::max(sizes.slice(input.dim() - padded_dims)),
          elements_of(sizes),
          input.numel(),
          input.element_size(),
          format != c10::MemoryFormat::Contiguous,
          is_pending(input),
          read_through(input).has_value()};
}

bool suits_gather(const at::Tensor& input, const Padding& padding, c10::MemoryFormat format) {
  return !pads_in_pieces(padding) && input.is_contiguous(format) &&
         pads_by_gathers(padding, settings().backend == Backend::kJit);
}

bool record_gather(const Call& call, Edge edge, c10::MemoryFormat format) {
  return record_parts(call, [&](Arguments args) { return pad_by_gathers(args, edge, format); });
}

// reflection_pad1d, replication_pad2d and so on: (self, padding)
bool record_edge_pad(const Call& call, int padded_dims, Edge edge) {
  const at::Tensor& input = call.tensor(0);
  if (!call.args[1].isIntList()) return false;
  const auto pads = call.args[1].toDimVector();
  const auto checked =
      std::ssize(pads) == 2 * padded_dims ? padded_sizes(input, pads, edge) : std::nullopt;
  if (!checked) return false;
  const Dims& sizes = *checked;
  const int rank = static_cast<int>(input.dim());
  const auto format =
      rank == padded_dims + 2 ? input.suggest_memory_format() : c10::MemoryFormat::Contiguous;
  // ATen is slow along one axis. With more, the pieces win only by fusing with what feeds them.
  if (padded_dims > 1) {
    const Padding padding = padding_of(input, sizes, padded_dims, format);
    if (suits_gather(input, padding, format)) return record_gather(call, edge, format);
    if (!pads_in_pieces(padding) && settings().backend != Backend::kJit)
      return padding.pending && record_learnt_call(call, run_now);
  }
  const Recording recording;
  if (!readable(input)) return false;
  const Layout eager{input.scalar_type(), 0, sizes, strides_in_format(sizes, format)};
  const Layout computed = layout_for(eager, input);
  const Operand source = read_best(input);
  std::vector<Block> blocks{{0, source.layout}};
  for (int pair = 0; pair < padded_dims; ++pair) {
    const int dim = rank - 1 - pair;
    add_margins(blocks, dim, {pads[2 * pair], pads[2 * pair + 1]}, computed.strides[dim], edge);
  }
  Value* value = nullptr;
  for (const Block& block : blocks) {
    value = place({source.value, block.source}, computed, block.offset, value,
                  &block == &blocks.back() ? &call.op : nullptr);
  }
  return call.finish(tensor_for(with_strides({value, computed}, eager), eager));
}

bool wraps_by_gather(const at::Tensor& input, c10::IntArrayRef pads) {
  const auto sizes = pads.size() >= 4 ? padded_sizes(input, pads, Edge::kWrap) : std::nullopt;
  const auto format = c10::MemoryFormat::Contiguous;
  return sizes &&
         suits_gather(input, padding_of(input, *sizes, std::ssize(pads) / 2, format), format);
}

// Otherwise ATen copies slices, which are captured: (self, pad)
bool record_circular_pad(const Call& call) {
  if (!call.args[1].isIntList()) return false;
  const auto pads = call.args[1].toDimVector();
  if (!wraps_by_gather(call.tensor(0), pads) ||
      !record_gather(call, Edge::kWrap, c10::MemoryFormat::Contiguous))
    return false;
  // Eager's version counts its copies: of the middle, and of each margin.
  const at::Tensor& result = call.results.front();
  const auto copies = 1 + std::ssize(pads) - std::ranges::count(pads, 0);
  for (int copy = 0; copy < copies && !result.is_inference(); ++copy)
    result.unsafeGetTensorImpl()->bump_version();
  return true;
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

void gather_circular_padding(const at::Tensor& padded, const at::Tensor& input,
                             c10::IntArrayRef pads) {
  if (const TraceLock lock; !is_pending(padded)) return;
  if (!wraps_by_gather(input, pads)) return;
  const at::AutoDispatchBelowADInplaceOrView below;
  padded.copy_(at::_pad_circular(input, pads));
}

void add_movement_handlers(Handlers& handlers) {
  handlers["cat"] = record_cat;
  handlers["constant_pad_nd"] = record_pad;
  handlers["_pad_circular"] = record_circular_pad;
  handlers["flip"] = record_flip;
  for (const int dims : {1, 2, 3}) {
    for (const bool reflects : {true, false}) {
      handlers[c10::str(reflects ? "reflection" : "replication", "_pad", dims, "d")] =
          [=](const Call& call) {
            return record_edge_pad(call, dims, reflects ? Edge::kReflect : Edge::kReplicate);
          };
    }
  }
}

}  // namespace torchy
