#pragma once

#include <torch/csrc/utils/pybind.h>

#include <string>
#include <vector>

#include "runtime/runtime.h"

// The parts of the module, shared between the files that make it.
namespace torchy::python {

namespace py = pybind11;

// What the package gives the extension.
struct Host {
  py::object load_kernel;
  py::object flush_error;
  std::vector<std::string> own_folders;
  std::vector<std::string> torch_folders;
  std::vector<std::string> library_folders;
};

inline Host& host() { return *runtime().host; }

void bind_hooks(py::module_& module);
void bind_statistics(py::module_& module);
void bind_inspection(py::module_& module);

}  // namespace torchy::python
