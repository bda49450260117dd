#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <deque>
#include <map>
#include <string>
#include <vector>

namespace torchy {

// A pointwise op at given dtypes, with its constant arguments: what a kernel needs to know of it.
struct Signature {
  // One argument, in schema order.
  struct Argument {
    enum Source : uint8_t { kTensor, kScalar, kLiteral } source;
    c10::ScalarType dtype;
    std::string literal;  // JSON.
  };

  int id;  // The same for signatures that compile to the same code.
  std::string name;
  c10::ScalarType result;
  c10::ScalarType compute;
  std::vector<Argument> arguments;
  int cost;
  bool exact;
  bool copies = false;   // It is the conversion of a dtype to itself.
  bool compiles = true;  // Otherwise only ATen has it for these dtypes.
  bool scales = false;   // It is exact on floats but for a factor that is not 1.
  // A kernel differs from eager's scalar loop by more than rounding.
  bool vector_loop_only = false;
};

// Nodes and kernels point at signatures, so none is ever freed.
class Signatures {
 public:
  const Signature& intern(Signature signature);
  const Signature& cast(c10::ScalarType from, c10::ScalarType to);
  // Makes a complex128 of two Python floats.
  const Signature& complex_number();
  // The real or the imaginary part.
  const Signature& part(c10::ScalarType complex, bool imaginary);
  // For a gather or a scatter, which kernels know as instructions and not as ops of the table.
  const Signature& indirect(c10::ScalarType dtype, int cost);

 private:
  static constexpr size_t kTypes = static_cast<size_t>(c10::kBFloat16) + 1;

  std::deque<Signature> all_;
  std::map<std::string, int> ids_;
  std::array<std::array<const Signature*, kTypes>, kTypes> casts_{};
  std::map<std::pair<c10::ScalarType, int>, const Signature*> indirect_;
  std::map<std::pair<c10::ScalarType, bool>, const Signature*> parts_;
  const Signature* complex_number_ = nullptr;
};

}  // namespace torchy
