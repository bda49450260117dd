#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/signature.h"
#include "ops/operator.h"

namespace torchy {

// One entry of the Python table; torchy/compiler/ops/entry.py describes the fields.
struct PointwiseRule {
  std::string name;
  int cost;
  bool exact;
  bool exact_if_wide;
  std::vector<double> exact_literals;
  std::string dtypes;
  std::string compute;
  std::string layout;
  std::vector<std::string> order;
  std::map<std::string, std::vector<double>> baked;
  std::string divisor;
  bool reads_self;
  int unbaked_cost;
  bool vector_loop_only;
  std::shared_ptr<const PointwiseRule> complex{};

  // Itself or its complex entry.
  const PointwiseRule& for_dtypes(c10::ScalarType result, c10::ScalarType compute) const {
    return complex && (c10::isComplexType(result) || c10::isComplexType(compute)) ? *complex
                                                                                  : *this;
  }
};

// A complex entry comes after the real one of its name, if there is one.
void define_pointwise(PointwiseRule rule);

// Learns the dtypes of one pointwise operator, and whether it raises, by trying it on one element.
class SignatureTable {
 public:
  // `in_place` is tried as well, if that is the form being called.
  SignatureTable(const PointwiseRule& rule, const c10::OperatorHandle& functional,
                 const c10::OperatorHandle* in_place);

  // Null if these arguments cannot be deferred. Otherwise `scalars` gets the run-time scalars.
  const Signature* find(std::span<const c10::IValue> args, c10::SmallVectorImpl<int64_t>& scalars);

  // Whether the argument is a condition, which takes no part in type promotion.
  bool is_mask(size_t argument) const { return parameters_[argument].mask; }

 private:
  struct Parameter {
    bool scalar = false;
    bool mask = false;
    bool divisor = false;
    bool promotes = false;
    bool unread = false;
    std::vector<double> baked;
  };

  std::optional<c10::Scalar> number_in(const c10::IValue& arg, size_t index) const;
  std::optional<size_t> baked_index(const c10::Scalar& number, size_t index) const;
  const Signature* learn(std::span<const c10::IValue> args) const;
  bool learn_complex(Signature& signature, std::span<const c10::IValue> args,
                     c10::ScalarType common) const;
  bool accepts(const Signature& signature) const;
  void judge_exactness(Signature& signature, std::span<const c10::IValue> args) const;

  const PointwiseRule& rule_;
  std::shared_ptr<const c10::OperatorHandle> functional_;
  std::shared_ptr<const c10::OperatorHandle> in_place_;
  std::vector<Parameter> parameters_;
  std::map<std::string, const Signature*, std::less<>> known_;
};

}  // namespace torchy
