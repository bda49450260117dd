#include "ops/recording.h"

#include "core/frame.h"
#include "core/thread_state.h"
#include "runtime/limits.h"
#include "runtime/versions.h"
#include "tensor/lazy_impl.h"

namespace torchy {

bool is_supported(c10::ScalarType dtype, Numbers numbers) {
  return dtype <= c10::kDouble || dtype == c10::kBool || dtype == c10::kBFloat16 ||
         (numbers == Numbers::kAny &&
          (dtype == c10::kComplexFloat || dtype == c10::kComplexDouble));
}

Layout layout_of(const at::Tensor& tensor) {
  return {tensor.scalar_type(), tensor.storage_offset(), Dims(tensor.sizes()),
          Dims(tensor.strides())};
}

bool share_storage(const at::Tensor& a, const at::Tensor& b) {
  return a.unsafeGetTensorImpl()->unsafe_storage().is_alias_of(
      b.unsafeGetTensorImpl()->unsafe_storage());
}

c10::Scalar wrapped_number(const at::Tensor& tensor) {
  const void* data = tensor.unsafeGetTensorImpl()->unsafe_storage().data();
  switch (tensor.scalar_type()) {
    case c10::kDouble:
      return *static_cast<const double*>(data);
    case c10::kLong:
      return *static_cast<const int64_t*>(data);
    case c10::kBool:
      return *static_cast<const bool*>(data);
    case c10::kComplexDouble:
      return *static_cast<const c10::complex<double>*>(data);
    default:
      return std::numeric_limits<uint64_t>::max();
  }
}

Recording::Recording(bool allocating) {
  if (limits_are_due(allocating)) enforce_limits(allocating);
}

Cell& cell_of(const at::Tensor& tensor) {
  const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  const LazyImpl* lazy = LazyImpl::from(impl);
  return lazy != nullptr ? lazy->cell() : storages().cell_for(impl->unsafe_storage());
}

bool is_traceable(const at::Tensor& tensor, Numbers numbers) {
  if (!tensor.defined()) return false;
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!is_plain_cpu(impl) || !is_supported(tensor.scalar_type(), numbers) || impl.numel() == 0 ||
      impl.dim() > kMaxRank || impl.is_wrapped_number()) {
    return false;
  }
  // A storage can be shrunk under its tensors.
  int64_t last = impl.storage_offset();
  const auto strides = impl.strides();
  const auto sizes = impl.sizes();
  for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  const c10::Storage& storage = impl.unsafe_storage();
  return (last + 1) * impl.itemsize() <= storage.nbytes();
}

bool readable(const at::Tensor& tensor, Numbers numbers) {
  return is_traceable(tensor, numbers) && !is_shared(cell_of(tensor));
}

bool all_readable(const Call& call, Numbers numbers) {
  bool all = true;
  for (const c10::IValue& arg : call.args) {
    for_each_tensor(arg, [&](const at::Tensor& tensor) { all = all && readable(tensor, numbers); });
  }
  return all;
}

bool is_pending(const at::Tensor& tensor) {
  const LazyImpl* lazy = LazyImpl::from(tensor.unsafeGetTensorImpl());
  return lazy != nullptr && lazy->cell().stale && lazy->cell().current != nullptr;
}

void expect_to_fill(const c10::TensorImpl& tensor) {
  const LazyImpl* lazy = LazyImpl::from(&tensor);
  if (lazy == nullptr || !lazy->cell().blank()) return;
  if (tensor.numel() * tensor.itemsize() == lazy->cell().storage->nbytes())
    allocate_blank(lazy->cell(), /*filled=*/true);
}

Operand read(const at::Tensor& tensor) {
  return {read_version(cell_of(tensor)), layout_of(tensor)};
}

std::optional<Operand> read_through(const at::Tensor& tensor) {
  if (!is_pending(tensor)) return std::nullopt;
  const Node& copy = *cell_of(tensor).current->producer;
  if (!copy.relayout || copy.in_flight || copy.layout().dtype != tensor.scalar_type())
    return std::nullopt;
  const Layout& target = copy.layout();
  const Layout& source = copy.inputs.front().layout;
  const auto source_stride = [&](int dim) { return source.broadcast_stride(dim, target.rank()); };
  Frame frame(target, [&](int slow, int fast) {
    return source_stride(slow) == source_stride(fast) * target.sizes[fast];
  });
  Layout layout = layout_of(tensor);
  Extents extents;
  const Address address = address_of(layout, extents);
  if (frame.locate(address, extents).verdict != Placement::kInside) return std::nullopt;
  const Address moved = frame.project(source.offset, source_stride);
  layout.offset = moved.offset;
  for (int dim = 0; dim < layout.rank(); ++dim) {
    layout.strides[dim] = layout.sizes[dim] == 1 ? 1 : moved.strides[dim];
  }
  return Operand{copy.inputs.front().value, std::move(layout)};
}

Operand read_best(const at::Tensor& tensor) {
  std::optional<Operand> direct = read_through(tensor);
  return direct ? std::move(*direct) : read(tensor);
}

std::unique_ptr<Node> node_for(const Call& call, NodeKind kind) {
  auto node = std::make_unique<Node>(kind, &call.op);
  for (const c10::IValue& arg : call.args) {
    if (!arg.isTensor() || !arg.toTensor().defined()) {
      node->args.push_back(arg);
    } else if (arg.toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
      node->wrapped |= 1U << node->args.size();
      node->args.emplace_back(wrapped_number(arg.toTensor()));
    } else {
      node->args.emplace_back();
    }
  }
  return node;
}

void add_input(Node& node, size_t slot, Operand input) {
  node.inputs.push_back(std::move(input));
  node.slots.push_back(static_cast<uint8_t>(slot));
}

std::unique_ptr<Node> copy_node(Operand source, c10::ScalarType dtype) {
  static const Operator& copy = operator_named("aten::copy_");
  auto node = std::make_unique<Node>(NodeKind::kPointwise, &copy);
  node->args = {c10::IValue(), c10::IValue(), false};
  node->signature = &runtime().signatures.cast(source.layout.dtype, dtype);
  node->in_place = true;
  add_input(*node, 1, std::move(source));
  return node;
}

Operand new_output(const Layout& layout, int64_t nbytes) {
  return {trace().new_value(nbytes), layout};
}

Node* append(std::unique_ptr<Node> node, const Op* counted_as) {
  node->provenance = own_provenance;
  if (settings().verify) {
    node->provenance.origin = runtime().statistics.origin_for(interpreter::current_location());
    node->provenance.weight = 1;
  }
  if (counted_as != nullptr && !this_thread.decomposing) count_deferred(*node, *counted_as);
  return trace().append(std::move(node), own_account());
}

Operand append(std::unique_ptr<Node> node, const Layout& layout, const Op* counted_as) {
  node->outputs.push_back(new_output(layout, layout.nbytes()));
  return append(std::move(node), counted_as)->outputs.front();
}

Value* with_strides(const Operand& temporary, const Layout& eager) {
  if (temporary.layout.same_elements(eager) && temporary.value->nbytes == eager.nbytes())
    return temporary.value;
  auto node = copy_node(temporary, eager.dtype);
  node->relayout = true;
  return append(std::move(node), eager, nullptr).value;
}

at::Tensor tensor_for(Value* value, const Layout& layout) {
  at::Tensor tensor(LazyImpl::blank(layout, value->nbytes));
  publish(cell_of(tensor), value);
  return tensor;
}

// The parts of a large op share its choice, so that they fuse.
bool uses_own_arithmetic(bool large) {
  return (large || this_thread.decomposing || settings().backend == Backend::kJit) &&
         !must_match_eager_bits();
}

Arithmetic arithmetic_of(bool exact, bool large) {
  if (exact) return Arithmetic::kExact;
  return uses_own_arithmetic(large) ? Arithmetic::kOwn : Arithmetic::kAten;
}

}  // namespace torchy
