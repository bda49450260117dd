// A group is made in three steps:
// 1. Inline into the root all that can be, in as many pieces as that takes.
// 2. Grow it forwards to siblings: other results that share its work.
// 3. Decide, for each result that is read elsewhere, between storing and recomputing it.
#include "schedule/grouping.h"

#include <algorithm>
#include <queue>

#include "cost/fusion.h"
#include "schedule/samples.h"
#include "schedule/updates.h"

namespace torchy {
namespace {

struct Member {
  Node* node;
  bool pulled;  // The root depends on it.
  bool kept = false;
  bool stored = false;
  bool survives = false;
  bool in_row = false;                  // A reduction that some instance computes along the row.
  c10::SmallVector<int, 1> storable{};  // One instance per piece, if it can be stored.
};

class Grouping {
 public:
  Grouping(Node& root, const Demand& demand, std::vector<Obstacle>& obstacles)
      : root_(root), demand_(demand), obstacles_(obstacles) {}

  // Whether the siblings turned out to need loops that this kernel cannot give them.
  bool overgrown() const { return overgrown_; }

  bool form(Group& group, bool with_siblings) {
    if (!build_pieces()) return false;
    const size_t pulled = pieces_.front().instances.size();
    if (with_siblings && pieces_.size() == 1 && !root_.scatters) grow(pieces_.front());
    enlist(pulled);
    prune();
    decide();
    overgrown_ = overgrown_ || (with_siblings && lost_its_row());
    if (overgrown_ || !obstacles_.empty()) return false;
    finish(group);
    if (std::ranges::all_of(group.pieces, &Program::keeps_order_of_sums)) return true;
    group = {};
    overgrown_ = std::ranges::any_of(members_, [](const Member& member) { return !member.pulled; });
    if (!overgrown_) set_sums_apart();
    return false;
  }

 private:
  using Reach = Builder::Reach;

  bool build_pieces(Reach reach = Reach::kAll) {
    const Layout positions = result_positions(root_);
    const bool few =
        positions.numel() < kLargeDomain || demand_.piece_overflows >= kMaxPieceOverflows;
    const size_t most = few ? kMaxPiecesWhenSmall : kMaxPieces;
    c10::SmallVector<Domain, 2> waiting{Domain(positions)};
    while (!waiting.empty()) {
      Builder& piece = pieces_.emplace_back(waiting.pop_back_val(), demand_, reach);
      piece.build(root_);
      obstacles_ = std::move(piece.obstacles);
      piece.obstacles.clear();
      if (!obstacles_.empty()) return false;
      if (!piece.restart) continue;
      const Placement placement = *piece.restart;
      Domain domain = piece.domain;
      pieces_.pop_back();
      if (placement.verdict == Placement::kFactor) {
        domain.factor(placement.axis, placement.amount);
      } else if (pieces_.size() + waiting.size() + 2 <= most) {
        waiting.push_back(domain.split(placement.axis, placement.amount));
        waiting.back().remove_nested();
      } else {
        pieces_.clear();
        demand_.piece_overflows += int{!few && reach != Reach::kAll};
        return build_pieces(reach == Reach::kAll ? Reach::kToFirstSharedResult : Reach::kNone);
      }
      domain.remove_nested();
      waiting.push_back(domain);
    }
    return true;
  }

  bool needed(const Node& node) const { return demand_.needed->contains(&node); }

  bool wanted(const Value& value) const { return demand_.wanted(value) != nullptr; }

  bool may_join(const Node& sibling) const {
    return sibling.order <= demand_.last_order && !sibling.relayout && !sibling.failed &&
           !sibling.in_flight && !sibling.scatters &&
           (sibling.base == nullptr || !sibling.base->pending()) && !is_small_update(sibling);
  }

  void grow(Builder& piece) {
    const bool large = piece.domain_size() >= kLargeDomain;
    struct Candidate {
      Node* node;
      int instance;
      bool operator<(const Candidate& other) const { return node->order > other.node->order; }
    };
    std::priority_queue<Candidate> candidates;
    const auto absent = [&](const Node* node) {
      return !node->opaque() && piece.latest_instance(*node->value()) < 0;
    };
    const auto left = [&](const Value* sample) { return piece.latest_instance(*sample) < 0; };
    int samples_left = 0;
    for (size_t seen = 0;;) {
      for (; seen < piece.instances.size(); ++seen) {
        const Builder::Instance& instance = piece.instances[seen];
        // Reductions that merely read the same memory share a pass too.
        const bool shares_input = large && piece.reduces_rows() && piece.spans_domain(instance);
        if (!instance.own && (instance.computed || !shares_input)) continue;
        if (instance.value->users.size() > kMaxUsersTried) continue;
        for (Node* user : instance.value->users) {
          const bool welcome = needed(*user) || (large && instance.computed);
          if (welcome && absent(user) && may_join(*user)) {
            candidates.push({user, static_cast<int>(seen)});
          }
        }
      }
      if (candidates.empty()) return;
      const Candidate next = candidates.top();
      candidates.pop();
      if (!absent(next.node)) continue;
      if (std::ranges::any_of(samples_before(*next.node), left) && ++samples_left > kMaxSamplesLeft)
        continue;
      piece.extend(*next.node, next.instance);
    }
  }

  Member* member_of(const Node& node) {
    const int at = positions_.get(&node, -1);
    return at >= 0 ? &members_[at] : nullptr;
  }

  // With several pieces, only what lies exactly where the root does is known to be covered.
  bool storable(const Builder& piece, const Builder::Instance& instance) const {
    const Node& node = *instance.value->producer;
    if (&node == &root_) return true;
    if ((node.base != nullptr && node.base->pending()) || is_small_update(node)) return false;
    if (pieces_.size() == 1) return piece.covers(instance);
    return instance.own && !node.partial && !root_.partial &&
           instance.address == piece.instances.back().address &&
           node.layout().numel() == root_.layout().numel();
  }

  void enlist(size_t pulled) {
    members_.reserve(pieces_.front().instances.size());
    for (size_t index = 0; index < pieces_.size(); ++index) {
      const Builder& piece = pieces_[index];
      for (size_t at = 0; at < piece.instances.size(); ++at) {
        const Builder::Instance& instance = piece.instances[at];
        if (!instance.computed) continue;
        Node& node = *instance.value->producer;
        const auto [position, added] = positions_.emplace(&node, static_cast<int>(members_.size()));
        if (added) members_.push_back({&node, pieces_.size() > 1 || at < pulled});
        Member& member = members_[position];
        member.in_row = member.in_row || piece.program.code[instance.instruction].reduces_row();
        if (member.storable.size() == index && storable(piece, instance)) {
          member.storable.push_back(static_cast<int>(at));
        }
      }
    }
    std::ranges::sort(members_, {}, [](const Member& member) { return member.node->order; });
    for (size_t at = 0; at < members_.size(); ++at)
      positions_.set(members_[at].node, static_cast<int>(at));
  }

  bool can_store(const Member& member) const { return member.storable.size() == pieces_.size(); }

  // Whether a sibling is a result in its own right, rather than the start of another kernel.
  bool is_goal(const Member& member) const {
    const Node& node = *member.node;
    const Value& value = *node.value();
    if (!can_store(member) || (is_huge(value) && !wanted(value) && !node.overwrites)) {
      return false;
    }
    if (wanted(value) || member.in_row) return true;
    if (value.named() && (value.users.empty() || node.overwrites)) return true;
    return std::ranges::any_of(value.users, [&](const Node* user) {
      return (needed(*user) && user->opaque()) || user->order > demand_.last_order;
    });
  }

  void prune() {
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
      const bool goal = !member->pulled && is_goal(*member);
      member->stored = member->node == &root_ || (goal && !worth_keeping_virtual(*member->node));
      member->kept = member->pulled || member->stored ||
                     any_user(*member, [](const Member* user) { return user && user->kept; });
    }
  }

  template <class Test>
  bool any_user(const Member& member, Test&& test) {
    return std::ranges::any_of(member.node->value()->users,
                               [&](const Node* user) { return test(member_of(*user)); });
  }

  // A result that is stored once per row would be stored once per element if no row were left.
  bool lost_its_row() const {
    const Domain& domain = pieces_.front().domain;
    return (domain.with(Role::kInner) & domain.root_axes()) != 0 &&
           std::ranges::none_of(members_,
                                [](const Member& member) { return member.kept && member.in_row; });
  }

  void must_store(Member& member) {
    member.stored = can_store(member);
    if (!member.stored) {
      overgrown_ = overgrown_ || !member.pulled;
      obstacles_.push_back({member.node->value(), "it is read elsewhere too, in another shape"});
    }
  }

  // A sum always keeps its order as the root of a kernel that merely loads its terms.
  void set_sums_apart() {
    for (const Member& member : members_) {
      if (member.in_row && member.node->parts > 0 && member.node != &root_)
        obstacles_.push_back({member.node->value(), "its reader would reorder its terms"});
    }
    if (!obstacles_.empty()) return;
    Value* terms = root_.inputs.front().value;
    TORCH_INTERNAL_ASSERT(root_.parts > 0 && terms->pending());
    obstacles_.push_back({terms, "computing it would reorder the terms of a sum"});
  }

  void decide() {
    const auto stored = [&](const Node& node) {
      const Member* member = member_of(node);
      return member != nullptr && member->stored;
    };
    // Or each step of a loop would compute the partial writes of all the steps before it.
    const bool worn = std::ranges::any_of(members_, [](const Member& member) {
      const Node& node = *member.node;
      return node.partial && node.times_kept >= kMaxTimesKept && !is_huge(*node.value());
    });
    for (Member& member : members_) {
      if (!member.kept || member.stored) continue;
      const Node& node = *member.node;
      const Value& value = *node.value();
      member.stored = demand_.store_everything && can_store(member) && !is_huge(value);
      const bool read_elsewhere =
          value.named() || wanted(value) ||
          any_user(member, [](const Member* user) { return user == nullptr || !user->kept; });
      if (member.stored || !read_elsewhere) continue;
      const bool free_to_repeat =
          (node.partial && !worn) || (node.inputs.empty() && !can_store(member));
      member.survives = !wanted(value) && (free_to_repeat || worth_keeping_virtual(node, stored));
      if (!member.survives) must_store(member);
    }
    for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
      if (!member->kept || member->stored) continue;
      member->survives = member->survives || any_user(*member, [](const Member* user) {
                           return user && user->survives;
                         });
      // Another kernel might pick a NaN of the other sign, and a tensor has one value.
      const bool one_value = member->in_row && member->node->kind == NodeKind::kReduction;
      if (member->survives && (one_value || is_long_reduction(*member->node))) {
        member->survives = false;
        must_store(*member);
      }
    }
  }

  void finish(Group& group) {
    group.root = &root_;
    for (const Member& member : members_) {
      if (!member.kept) continue;
      group.nodes.push_back(member.node);
      if (member.survives) group.surviving.push_back(member.node);
      if (!member.stored) continue;
      group.stored.push_back(member.node);
      for (size_t index = 0; index < pieces_.size(); ++index) {
        pieces_[index].store(pieces_[index].instances[member.storable[index]]);
      }
    }
    for (Builder& piece : pieces_) add_piece(piece, group);
  }

  // Renumbers what is left of a piece by the group's own lists.
  void add_piece(Builder& piece, Group& group) {
    Program& program = group.pieces.emplace_back(std::move(piece.program));
    program.axes = piece.domain;
    program.remove_dead_code();
    for (Access& access : program.accesses) {
      if (access.is_index()) continue;
      Value* value = piece.buffers[access.buffer];
      const auto [number, added] = buffers_.emplace(value, static_cast<int>(group.buffers.size()));
      if (added) group.buffers.push_back(value);
      access.buffer = number;
    }
    for (Instruction& instruction : program.code) {
      if (instruction.opcode != Opcode::kScalar) continue;
      group.scalars.push_back(piece.scalars[instruction.operand]);
      instruction.operand = std::ssize(group.scalars) - 1;
    }
  }

  Node& root_;
  const Demand& demand_;
  std::vector<Obstacle>& obstacles_;
  bool overgrown_ = false;
  std::vector<Builder> pieces_;
  std::vector<Member> members_;  // In program order.
  Marks<Node, int> positions_;   // In members_.
  Marks<Value, int> buffers_;
};

}  // namespace

bool form_alone(Node& root, const Demand& demand, Group& group) {
  std::vector<Obstacle> obstacles;
  return Grouping(root, demand, obstacles).form(group, /*with_siblings=*/false);
}

bool form_group(Node& root, const Demand& demand, Group& group, std::vector<Obstacle>& obstacles) {
  Grouping grouping(root, demand, obstacles);
  const bool formed = grouping.form(group, /*with_siblings=*/true);
  // A sibling may depend on the root, so it cannot be stored first.
  return grouping.overgrown()
             ? Grouping(root, demand, obstacles).form(group, /*with_siblings=*/false)
             : formed;
}

}  // namespace torchy
