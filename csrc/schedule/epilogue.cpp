#include "schedule/epilogue.h"

#include <algorithm>

#include "cost/fusion.h"

namespace torchy {
namespace {

constexpr size_t kMaxEpilogueOps = 24;

// Where an operand's elements lie, by the rows and columns of a dense result.
std::optional<Address> address_by_rows(const Layout& operand, const Layout& result,
                                       int64_t columns) {
  const auto order = result.memory_order();
  const auto stride_at = [&](int dim) { return operand.broadcast_stride(dim, result.rank()); };
  Address address{operand.offset};
  address.strides[1] = stride_at(order.back());
  address.strides[0] = address.strides[1] * columns;
  const auto* row = std::ranges::find(order, columns, [&](int dim) { return result.strides[dim]; });
  if (row != order.end()) address.strides[0] = stride_at(*row);
  const auto follows = [&](int dim) {
    const int64_t stride = result.strides[dim];
    return stride_at(dim) ==
           stride / columns * address.strides[0] + stride % columns * address.strides[1];
  };
  const bool streams = address.strides[1] == 0 || address.strides[1] == 1;
  return streams && std::ranges::all_of(order, follows) ? std::optional(address) : std::nullopt;
}

class EpilogueBuilder {
 public:
  EpilogueBuilder(Node& call, const Demand& demand)
      : demand_(demand),
        group_(group_of_one(call)),
        elements_(call.layout().numel()),
        columns_(call.epilogue_channels) {}

  Group build() && {
    auto& nodes = group_.nodes;
    size_t best = 1;
    const size_t most = suits_epilogue(elements_, columns_) ? kMaxEpilogueOps : 0;
    while (Node* reader = nodes.size() <= most ? next_reader() : nullptr) {
      nodes.push_back(reader);
      if (may_end_here()) best = nodes.size();
    }
    nodes.resize(best);
    Node* relayout = relayout_into_planes();
    if (best == 1 && relayout == nullptr) return std::move(group_);
    group_.buffers.push_back(group_.root->value());
    if (best > 1) write_program(relayout != nullptr ? *group_.root : *nodes.back());
    if (relayout != nullptr) {
      nodes.push_back(relayout);
      group_.buffers.push_back(relayout->value());
    }
    if (!is_read_elsewhere(*nodes.front())) group_.stored.clear();
    group_.stored.push_back(nodes.back());
    return std::move(group_);
  }

 private:
  bool computes(const Value* value) const {
    return value != nullptr && value->pending() && group_.has(value->producer);
  }

  bool is_available(const Node& node) const {
    return node.kind == NodeKind::kPointwise && !node.opaque() && !node.partial &&
           node.indexed_dim < 0 && !node.in_flight && !node.failed &&
           demand_.needed->contains(&node);
  }

  bool may_join(const Node& node) const {
    if (!is_available(node)) return false;
    const Layout& layout = node.layout();
    const auto is_complex = [](const Signature::Argument& argument) {
      return c10::isComplexType(argument.dtype);
    };
    if (layout.numel() != elements_ || layout.nbytes() != node.value()->nbytes ||
        !layout.injective() || std::ranges::any_of(node.signature->arguments, is_complex) ||
        c10::isComplexType(layout.dtype))
      return false;
    return std::ranges::all_of(node.inputs, [&](const Operand& input) {
      if (computes(input.value))
        return input.layout.dtype == input.value->producer->layout().dtype &&
               same_positions(input.layout, layout);
      return input.value != nullptr && !input.value->pending() &&
             address_by_rows(input.layout, layout, columns_);
    });
  }

  static bool same_positions(const Layout& input, const Layout& result) {
    return input.offset == 0 && std::ranges::all_of(result.memory_order(), [&](int dim) {
             return input.broadcast_stride(dim, result.rank()) == result.strides[dim];
           });
  }

  // The earliest that comes after all the members.
  Node* next_reader() const {
    Node* next = nullptr;
    for (const Node* member : group_.nodes) {
      if (member->value()->users.size() > kMaxUsersTried) return nullptr;
      for (Node* user : member->value()->users) {
        if (user->order > group_.nodes.back()->order &&
            (next == nullptr || user->order < next->order) && may_join(*user))
          next = user;
      }
    }
    return next;
  }

  bool is_read_elsewhere(const Node& node) const {
    const Value& value = *node.value();
    return value.named() || demand_.wanted(value) != nullptr ||
           !std::ranges::all_of(value.users, [&](const Node* user) { return group_.has(user); });
  }

  // An epilogue stores nothing that a later kernel could have left virtual: its last result takes
  // the place of the call's, or is needed in memory anyway.
  bool may_end_here() const {
    const auto between = c10::ArrayRef<Node*>(group_.nodes).slice(1, group_.nodes.size() - 2);
    if (std::ranges::any_of(between, [&](const Node* node) { return is_read_elsewhere(*node); }))
      return false;
    return !is_read_elsewhere(*group_.root) || is_needed_in_memory(*group_.nodes.back()->value());
  }

  bool is_needed_in_memory(const Value& value) const {
    return demand_.wanted(value) != nullptr ||
           std::ranges::any_of(value.users, [&](const Node* user) {
             return user->opaque() && demand_.needed->contains(user);
           });
  }

  // The only reader of the last result, if it makes contiguous images of it. The routine can do
  // that for each block, while it is in the cache.
  Node* relayout_into_planes() const {
    const Node& call = *group_.root;
    const Value& last = *group_.nodes.back()->value();
    if (last.users.size() != 1 || last.nbytes != call.value()->nbytes || last.named() ||
        demand_.wanted(last) != nullptr || (group_.nodes.size() > 1 && is_read_elsewhere(call)))
      return nullptr;
    Node* copy = last.users.front();
    return copy->relayout && is_available(*copy) && is_needed_in_memory(*copy->value()) &&
                   moves_into_planes(call, *copy)
               ? copy
               : nullptr;
  }

  int access(Opcode opcode, Value* value, c10::ScalarType dtype, const Address& address) {
    const int buffer = group_.buffer_of(value);
    if (std::cmp_equal(buffer, group_.buffers.size())) group_.buffers.push_back(value);
    return program().emit_access(opcode, buffer, dtype, address);
  }

  int apply(Node& node, const Marks<Value, int>& computed) {
    const auto read_scalar = [&](c10::ScalarType dtype, int& place) {
      group_.scalars.emplace_back(&node, place++);
      return program().emit({Opcode::kScalar, dtype, {}, std::ssize(group_.scalars) - 1});
    };
    const auto read_input = [&](const Operand& input) {
      if (computes(input.value)) return computed.get(input.value);
      return access(Opcode::kLoad, input.value, input.layout.dtype,
                    address_by_rows(input.layout, node.layout(), columns_).value());
    };
    return program().emit_pointwise(node, read_arguments(node, read_scalar, read_input),
                                    demand_.signatures);
  }

  void write_program(const Node& target) {
    Axes& axes = group_.pieces.emplace_back().axes;
    axes.count = 2;
    axes.extents[0] = elements_ / columns_;
    axes.extents[1] = columns_;
    Address dense;
    dense.strides[0] = columns_;
    dense.strides[1] = 1;
    Marks<Value, int> computed;
    for (Node* node : group_.nodes) {
      computed.set(node->value(), node == group_.root ? access(Opcode::kLoad, node->value(),
                                                               node->layout().dtype, dense)
                                                      : apply(*node, computed));
    }
    const Node& last = *group_.nodes.back();
    access(Opcode::kStore, target.value(), last.layout().dtype, dense);
    program().code.back().args.push_back(computed.get(last.value()));
    program().remove_dead_code();
  }

  Program& program() { return group_.pieces.front(); }

  const Demand& demand_;
  Group group_;
  int64_t elements_;
  int64_t columns_;
};

}  // namespace

bool moves_into_planes(const Node& call, const Node& copy) {
  const Layout& images = call.layout();
  if (!copy.relayout || images.rank() < 3 || images.strides[1] != 1) return false;
  const Layout planes = Layout::contiguous(c10::kFloat, images.sizes);
  return images.dtype == c10::kFloat && !images.same_elements(planes) &&
         copy.inputs.front().layout.same_elements(images) && copy.layout().same_elements(planes) &&
         copy.value()->nbytes == planes.nbytes();
}

Group with_epilogue(Node& call, const Demand& demand) {
  // A step with an epilogue stores only the call's first result.
  if (call.epilogue_channels <= 1 || demand.store_everything || call.has_later_results())
    return group_of_one(call);
  return EpilogueBuilder(call, demand).build();
}

}  // namespace torchy
