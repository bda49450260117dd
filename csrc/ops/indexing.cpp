#include "ops/indexing.h"

#include "cost/fusion.h"
#include "ops/index_ranges.h"

namespace torchy {
namespace {

// index_select(self, dim, index) and gather(self, dim, index, sparse_grad)
template <bool kBySlice>
bool record_gather(const Call& call) {
  const auto indexing = Indexing::parse(call, kBySlice);
  if (!indexing || !is_worth_indexing_lazily(indexing->elements()) ||
      !indexing->check_range(call.op))
    return false;
  const Recording recording;
  if (!all_readable(call) || !indexing->is_in_range()) return false;
  const Layout layout = Layout::contiguous(indexing->table.scalar_type(), indexing->sizes);
  auto node = indexing->node(call, read_best(indexing->table));
  return call.finish(tensor_for(append(std::move(node), layout, &call.op).value, layout));
}

}  // namespace

std::optional<Indexing> Indexing::parse(const Call& call, bool by_slice) {
  const at::Tensor& table = call.tensor(0);
  const at::Tensor& index = call.tensor(2);
  if (!is_traceable(table) || !is_traceable(index)) return std::nullopt;
  const int64_t dim = call.args[1].toInt() + (call.args[1].toInt() < 0 ? table.dim() : 0);
  // Whether gather and scatter_add take int32 depends on the strides.
  const bool integers =
      index.scalar_type() == c10::kLong || (by_slice && index.scalar_type() == c10::kInt);
  if (dim < 0 || dim >= table.dim() || !integers || index.dim() != (by_slice ? 1 : table.dim()))
    return std::nullopt;
  Dims sizes(by_slice ? table.sizes() : index.sizes());
  if (by_slice) sizes[dim] = index.numel();
  for (int other = 0; other < table.dim(); ++other) {
    if (other != dim && sizes[other] > table.size(other)) return std::nullopt;
  }
  return Indexing{table, index, static_cast<int>(dim), std::move(sizes)};
}

double Indexing::elements() const {
  double count = 1;
  for (const int64_t size : sizes) count *= static_cast<double>(size);
  return count;
}

int64_t Indexing::row_length() const {
  int64_t length = 1;
  for (int other = 0; other < table.dim(); ++other) {
    const bool shared = index.dim() == 1 || index.stride(other) == 0;
    if (other != dim && shared) length *= sizes[other];
  }
  return length;
}

bool Indexing::check_range(const Op& op) const {
  return checked_range(index, valid(), op).within(valid());
}

bool Indexing::is_in_range() const { return known_range(index).within(valid()); }

std::unique_ptr<Node> Indexing::node(const Call& call, Operand version) const {
  auto node = node_for(call, NodeKind::kPointwise);
  node->signature = &runtime().signatures.indirect(table.scalar_type(), gather_cost(row_length()));
  node->indexed_dim = dim;
  add_input(*node, 0, std::move(version));
  add_input(*node, 2, read(index));
  return node;
}

void add_gather_handlers(Handlers& handlers) {
  handlers["index_select"] = record_gather<true>;
  handlers["gather"] = record_gather<false>;
}

}  // namespace torchy
