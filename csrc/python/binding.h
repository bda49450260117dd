#pragma once

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/utils/pybind.h>

#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/runtime.h"

// The parts of the module, shared between the files that make it.
namespace torchy::python {

namespace py = pybind11;

enum class Owner : uint8_t { kTorchy, kTorch, kLibrary, kGenerated, kUser };

// What has been found out about a code object while looking for source lines.
struct Code {
  py::object object;  // Keeps its address from reuse.
  std::string file;
  std::string function;  // With its module. Empty for the user's, and for generated code.
  Owner owner = Owner::kUser;
  bool passes_on = false;              // It only hands its caller's op on.
  ska::flat_hash_map<int, int> lines;  // By instruction.
};

// What the package gives the extension. It is used under the GIL.
struct Host {
  py::object load_kernel;
  py::object flush_error;
  std::vector<std::string> own_folders;
  std::vector<std::string> torch_folders;
  std::vector<std::string> library_folders;
  std::unordered_map<const void*, Code> known_code;
};

inline Host& host() { return *runtime().host; }

void bind_hooks(py::module_& module);
void bind_statistics(py::module_& module);
void bind_inspection(py::module_& module);

}  // namespace torchy::python
