#include "trace/trace.h"

#include <algorithm>

#include "stats/counters.h"
#include "tensor/cell.h"

namespace torchy {
namespace {

int64_t library_bytes_of(const Node& node) {
  int64_t bytes = 0;
  for (const Operand& output : node.outputs) {
    if (output.window.dtype != c10::ScalarType::Undefined) bytes += output.window.nbytes();
  }
  return bytes;
}

bool unused(const Value* value) {
  return value == nullptr || value->released ||
         (value->users.empty() && (value->cell == nullptr || !value->pending()));
}

}  // namespace

Value::Value() = default;
Value::~Value() = default;

bool Value::named() const {
  return cell != nullptr && (pending() || cell->holders > 0 || memory.home.use_count() > 1);
}

Node::Node(NodeKind kind, const Op* op) : kind(kind), op(op) {}
Node::Node(const Node&) = default;
Node::~Node() = default;

Trace::~Trace() {
  while (last_ != nullptr) {
    for (Operand& output : last_->outputs) {
      if (output.value != nullptr) output.value->producer = nullptr;
    }
    retire(last_);
  }
}

Node* Trace::append(std::unique_ptr<Node> owned) {
  Node* node = owned.release();
  node->order = next_order_++;
  node->for_each_source([&](Value* source) { source->users.push_back(node); });
  for (Operand& output : node->outputs) {
    if (output.value != nullptr) output.value->producer = node;
  }
  node->previous = last_;
  node->next = nullptr;
  (last_ != nullptr ? last_->next : first_) = node;
  last_ = node;
  ++size_;
  if (node->kind == NodeKind::kLibrary) library_bytes_ += library_bytes_of(*node);
  return node;
}

void Trace::retire(Node* node) {
  for (const Operand& output : node->outputs) {
    if (output.value != nullptr) orphans_.push_back(output.value);
  }
  unlink(node, orphans_);
  release(orphans_);
}

void Trace::release_if_unused(Value* value) {
  orphans_.push_back(value);
  release(orphans_);
}

void Trace::unlink(Node* node, std::vector<Value*>& orphans) {
  (node->previous != nullptr ? node->previous->next : first_) = node->next;
  (node->next != nullptr ? node->next->previous : last_) = node->previous;
  --size_;
  if (node->kind == NodeKind::kLibrary) library_bytes_ -= library_bytes_of(*node);
  node->for_each_source([&](Value* source) {
    *std::ranges::find(source->users, node) = source->users.back();
    source->users.pop_back();
    if (source->users.empty()) orphans.push_back(source);
  });
  node->retired = true;
  retired_.emplace_back(node);
}

void Trace::release(std::vector<Value*>& orphans) {
  while (!orphans.empty()) {
    Value* value = orphans.back();
    orphans.pop_back();
    if (value->released || !unused(value)) continue;
    value->released = true;
    released_.emplace_back(value);
    if (value->held) held_bytes_ -= value->nbytes;
    if (!rehearsal_) forget(*value);
    Node* producer = std::exchange(value->producer, nullptr);
    if (producer == nullptr) continue;
    bool read = false;
    for (Operand& output : producer->outputs) {
      if (output.value == value) output.value = nullptr;
      read = read || output.value != nullptr;
    }
    if (read) continue;
    if (!rehearsal_)
      count_outcome(*producer, producer->fused ? Outcome::kFused : Outcome::kDropped);
    unlink(producer, orphans);
  }
}

void Trace::free_retired() {
  retired_.clear();
  released_.clear();
}

void Trace::count_as_held(Value* value) {
  if (!value->released && !std::exchange(value->held, true)) held_bytes_ += value->nbytes;
}

void Trace::forgive_held() {
  for (Node* node = first_; node != nullptr; node = node->next) {
    node->for_each_source([](Value* source) { source->held = false; });
  }
  held_bytes_ = 0;
}

Trace& trace() {
  // Never destroyed: tensors may outlive every static object.
  static auto* const instance = new Trace;
  return *instance;
}

uint64_t new_mark() {
  static uint64_t mark = 0;
  return ++mark;
}

std::vector<Node*> pending_cone(c10::ArrayRef<Value*> values) {
  const uint64_t mark = new_mark();
  std::vector<Node*> cone;
  const auto add = [&](const Value* value) {
    if (value->pending() && std::exchange(value->producer->walk, mark) != mark) {
      cone.push_back(value->producer);
    }
  };
  std::ranges::for_each(values, add);
  for (size_t next = 0; next < cone.size(); ++next) cone[next]->for_each_source(add);
  std::ranges::sort(cone, {}, &Node::order);
  return cone;
}

}  // namespace torchy
