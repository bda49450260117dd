#pragma once

#include <optional>
#include <vector>

#include "schedule/demand.h"
#include "schedule/domain.h"

namespace torchy {

// A pending value that cannot be computed inside the kernel, and so must be stored before it.
struct Obstacle {
  Value* value;
  const char* why;
};

// Writes one piece of a kernel by inlining producers into the root, through any views.
//
// An *instance* is a value at an affine address. Equal instances are computed once. Whatever cannot
// be inlined is noted as an obstacle and loaded, so that one attempt finds them all.
//
// For example, with x of 101 elements and w of 100 stored:
//
//   a = x * 2;  b = a[1:] - a[:-1];  root = b * (m @ w)
//
// The domain is one axis i of extent 100. The root needs b at address i, which needs a at i + 1 and
// at i. Those are two instances of a, cheap enough to compute both. m @ w is an obstacle:
//
//   0 load x[i + 1]   2 mul 0, 1    4 scalar 2   6 sub 2, 5          8 mul 6, 7
//   1 scalar 2        3 load x[i]   5 mul 3, 4   7 load (m @ w)[i]
//
// The scheduler stores the product and builds again, which gives the same code and no obstacle.
class Builder {
 public:
  struct Instance {
    Value* value;
    c10::ScalarType dtype;
    Address address;
    int instruction;
    int earlier = -1;             // The same value's previous instance.
    size_t obstacles_before = 0;  // Inlining it met the obstacles from this one
    size_t obstacles_after = 0;   // up to this one.
    int cost = 0;                 // Of the instructions that it added.
    bool computed = false;        // Not loaded.
    bool own = false;             // By its producer itself, rather than taken from that one's base.
  };

  // How far it reads through cats, pads and rolls, where that splits its domain.
  enum class Reach : uint8_t { kAll, kToFirstSharedResult, kNone };

  Builder(const Domain& domain, const Demand& demand, Reach reach);

  void build(Node& root);
  // Tries to compute `user` too, at the positions where it reads `instance`. Changes nothing if
  // that would meet an obstacle.
  bool extend(Node& user, int instance);
  // Whether the instance computes each element of its producer's layout once, in a storable loop.
  bool covers(const Instance& instance) const;
  bool spans_domain(const Instance& instance) const;
  bool reduces_rows() const { return row_reductions_ > 0; }
  int latest_instance(const Value& value) const { return latest_.get(&value, -1); }
  int64_t domain_size() const;
  void store(const Instance& instance);

  Domain domain;
  Program program;  // Its numbers are places in the next two lists.
  c10::SmallVector<Value*, 16> buffers;
  c10::SmallVector<std::pair<Node*, int>, 8> scalars;
  std::vector<Instance> instances;
  std::vector<Obstacle> obstacles;
  std::optional<Placement> restart;  // The build must start again, on a domain changed like this.

 private:
  using Projection = c10::function_ref<Address(int64_t, StrideOfDim)>;
  static constexpr int kFailed = -1;

  struct Checkpoint {
    Domain domain;
    size_t code, accesses, instances, obstacles;
    int cost, row_reductions;
  };

  int instance(Value* value, c10::ScalarType dtype, const Address& address, AxisSet reader_axes);
  int inline_once(Value& value, const Address& address, AxisSet reader_axes, Instance& made);
  int inline_producer(Value& value, const Address& address, Instance& made);
  int expand(Node& node, const Address& address, Projection project);
  int read_input(const Node& node, const Operand& input, AxisSet axes, Projection project);
  int expand_indirect(Node& node, AxisSet axes, Projection project);
  int read_part(Value& value, const Address& address, AxisSet reader_axes);
  int read_scalar(Node& node, c10::ScalarType dtype, int& place);
  int expand_pointwise(Node& node, AxisSet axes, Projection project);
  int expand_reduction(Node& node, AxisSet axes, Projection project);
  int index_at(const Address& address);
  bool choose_row(const Node& node, AxisSet axes);
  bool run_along(Node& node, AxisSet loop, Address& input, Address& index);
  bool promote_to_row(AxisSet axes);

  const char* reason_not_to_inline(const Value& value, c10::ScalarType dtype,
                                   const Address& address) const;
  int64_t redundancy(AxisSet axes) const;
  int obstruct(Value& value, const char* why);
  int ask_for(Placement placement, Value& value);
  int access(Opcode opcode, Value* value, c10::ScalarType dtype, const Address& address);
  void remember(Instance made);
  bool abandoned() const { return restart || (extending_ && !obstacles.empty()); }
  Checkpoint checkpoint() const;
  void roll_back(const Checkpoint& to);

  const Demand* demand_;
  Marks<Value, int> latest_;
  int cost_ = 0;
  int depth_ = 0;
  int row_reductions_ = 0;
  bool extending_ = false;
  // The root is a scatter. It adds in the order of one axis, so the domain must keep its shape.
  bool scatters_ = false;
  Reach reach_;
  bool within_piece_ = false;
};

}  // namespace torchy
