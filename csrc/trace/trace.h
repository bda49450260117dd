#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "trace/graph.h"

namespace torchy {

// The ops that have been recorded and not run, in program order. Use it under the TraceLock.
//
// A node is dropped as soon as nothing can read its results. Retired nodes and released values stay
// addressable until the lock is let go, so a flush may hold plain pointers to them.
class Trace {
 public:
  // A rehearsal is a copy on which a flush is planned: it touches no tensor and no counter.
  explicit Trace(bool rehearsal = false) : rehearsal_(rehearsal) {}
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  Node* append(std::unique_ptr<Node> node);
  // Removes a node whose outputs are stored, and whatever only it needed.
  void retire(Node* node);
  void release_if_unused(Value* value);
  void free_retired();

  Node* first() const { return first_; }
  Node* last() const { return last_; }
  int64_t size() const { return size_; }

  // Whether running the trace will allocate, or free, much memory that eager would not be holding.
  // This alone may be called without the lock.
  bool under_pressure() const { return library_bytes_ + held_bytes_ >= kMaxPressureBytes; }
  void count_as_held(Value* value);
  // Stops counting what is still held: the last flush has judged it worth keeping.
  void forgive_held();

 private:
  static constexpr int64_t kMaxPressureBytes = int64_t{64} << 20;

  void unlink(Node* node, std::vector<Value*>& orphans);
  void release(std::vector<Value*>& orphans);

  bool rehearsal_;
  Node* first_ = nullptr;
  Node* last_ = nullptr;
  int64_t size_ = 0;
  uint64_t next_order_ = 1;
  std::atomic<int64_t> library_bytes_ = 0;
  std::atomic<int64_t> held_bytes_ = 0;
  std::vector<Value*> orphans_;
  std::vector<std::unique_ptr<Node>> retired_;
  std::vector<std::unique_ptr<Value>> released_;
};

Trace& trace();

// A number that no earlier pass over the graph has used as its mark.
uint64_t new_mark();

// The pending nodes that `values` depend on, in program order, each with `walk` set to one mark.
std::vector<Node*> pending_cone(c10::ArrayRef<Value*> values);

}  // namespace torchy
