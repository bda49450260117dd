// isin(elements, set, assume_unique, invert) on int64. A table of the set's low bits dismisses most
// elements at a glance, where ATen compares each with the whole set, or sorts them all.
#include <bitset>

#include "cpu/library/work.h"
#include "cpu/routines/operands.h"

namespace torchy::cpu {
namespace {

constexpr size_t kFilterBits = size_t{1} << 16;

// If assume_unique is wrong, only ATen knows what comes out.
bool can_test_members(Routine::Arguments args) {
  const auto is_list = [](const c10::IValue& arg) {
    return arg.toTensor().scalar_type() == c10::kLong && arg.toTensor().is_contiguous();
  };
  return is_list(args[0]) && is_list(args[1]) && !args[2].toBool() &&
         args[1].toTensor().numel() <= args[0].toTensor().numel();
}

void test_members(const Routine::Call& call) {
  const at::Tensor& listed = call.args[1].toTensor();
  std::vector<int64_t> set(listed.const_data_ptr<int64_t>(),
                           listed.const_data_ptr<int64_t>() + listed.numel());
  std::ranges::sort(set);
  const auto slot = [](int64_t value) { return static_cast<uint64_t>(value) % kFilterBits; };
  std::bitset<kFilterBits> filter;
  for (const int64_t member : set) filter.set(slot(member));

  const bool invert = call.args[3].toBool();
  const int64_t* elements = call.args[0].toTensor().const_data_ptr<int64_t>();
  bool* out = call.results[0].mutable_data_ptr<bool>();
  const int64_t count = call.results[0].numel();
  share(count, count * 4 * kReadCost, [&](Range own) {
    for (int64_t at = own.begin; at < own.end; ++at) {
      const int64_t element = elements[at];
      out[at] = invert != (filter[slot(element)] && std::ranges::binary_search(set, element));
    }
  });
}

}  // namespace

const Routine kMembership{.name = "membership",
                          .ops = {"isin.Tensor_Tensor"},
                          .supports = can_test_members,
                          .run = test_members,
                          .any_dtype = true,
                          .exact = true};

}  // namespace torchy::cpu
