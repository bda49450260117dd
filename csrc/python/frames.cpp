// Finds the line of Python that is running, and whose it is.
#include "core/interpreter.h"
#include "python/binding.h"

namespace torchy::interpreter {
namespace {

namespace py = pybind11;

using python::Code;
using python::Owner;

constexpr size_t kMaxKnownCode = 16384;

// These only pass a call on to an op.
constexpr std::array kWrappers{"torch.functional.", "torch.nn.functional.", "torch._jit_internal.",
                               "torch._ops."};

std::string bytes_of_text(PyObject* text) {
  if (text == nullptr || !PyUnicode_Check(text)) return {};
  if (PyUnicode_IS_ASCII(text)) return PyUnicode_AsUTF8(text);
  const auto encoded = py::reinterpret_steal<py::bytes>(PyUnicode_EncodeFSDefault(text));
  if (!encoded) PyErr_Clear();
  return encoded ? std::string(encoded) : std::string();
}

template <class Prefixes>
bool starts_with_any(std::string_view file, const Prefixes& prefixes) {
  return std::ranges::any_of(prefixes, [&](const auto& one) { return file.starts_with(one); });
}

Owner owner_of_file(std::string_view file) {
  constexpr std::array kPrompts{"<stdin>", "<console>", "<python-input-", "<ipython-input-"};
  const python::Host& host = python::host();
  if (starts_with_any(file, host.own_folders)) return Owner::kTorchy;
  if (starts_with_any(file, host.torch_folders)) return Owner::kTorch;
  if (starts_with_any(file, host.library_folders)) return Owner::kLibrary;
  return file.starts_with('<') && !starts_with_any(file, kPrompts) ? Owner::kGenerated
                                                                   : Owner::kUser;
}

// Libraries write modules of their own into temporary files.
bool is_in_a_library_package(const std::string& module) {
  const size_t dot = module.find('.');
  if (dot == std::string::npos) return false;
  PyObject* package = PyDict_GetItemString(PyImport_GetModuleDict(), module.substr(0, dot).c_str());
  if (package == nullptr || !PyModule_Check(package)) return false;
  PyObject* file = PyDict_GetItemString(PyModule_GetDict(package), "__file__");
  return owner_of_file(bytes_of_text(file)) <= Owner::kLibrary;
}

Code& code_of(PyFrameObject* frame) {
  PyCodeObject* raw = PyFrame_GetCode(frame);
  auto object = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(raw));
  Code& code = python::host().known_code[raw];
  if (code.object) return code;
  const auto globals = py::reinterpret_steal<py::object>(PyFrame_GetGlobals(frame));
  const std::string module = bytes_of_text(PyDict_GetItemString(globals.ptr(), "__name__"));
  code.object = std::move(object);
  code.file = bytes_of_text(raw->co_filename);
  code.owner = owner_of_file(code.file);
  if (code.owner == Owner::kUser && is_in_a_library_package(module)) code.owner = Owner::kGenerated;
  if (code.owner <= Owner::kLibrary) code.function = module + "." + bytes_of_text(raw->co_qualname);
  code.passes_on = code.owner == Owner::kTorchy || starts_with_any(code.function, kWrappers);
  return code;
}

// Python finds it by reading the code's table from the start.
SourceLine line_of(PyFrameObject* frame, Code& code) {
  const auto [line, added] = code.lines.emplace(PyFrame_GetLasti(frame), 0);
  if (added) line->second = std::max(PyFrame_GetLineNumber(frame), 0);
  return {code.file, line->second};
}

Location walk_frames(Detail detail) {
  Location location;
  bool wants_function = detail == Detail::kAll;
  SourceLine generated;  // The outermost such line is the user's, if the program came from -c.
  auto next = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (next) {
    auto* raw = reinterpret_cast<PyFrameObject*>(next.ptr());
    Code& code = code_of(raw);
    const Owner owner = code.owner;
    if (!code.passes_on && std::exchange(wants_function, false)) location.function = code.function;
    if (owner >= Owner::kLibrary && location.site.file.empty()) {
      location.site = line_of(raw, code);
      if (owner == Owner::kUser || (owner == Owner::kLibrary && detail == Detail::kSite))
        return location;
    } else if (owner == Owner::kUser) {
      location.caller = line_of(raw, code);
      return location;
    } else if (owner == Owner::kGenerated) {
      generated = line_of(raw, code);
    }
    next = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  location.caller = std::move(generated);
  return location;
}

}  // namespace

Location current_location(Detail detail) {
  // A thread that Python does not know has no frames, and the GIL's holder may be waiting for it.
  if (!is_running() || PyGILState_GetThisThreadState() == nullptr) return {};
  const py::gil_scoped_acquire gil;
  const py::error_scope untouched;
  // Making a frame object could start a collection, and so run the user's finalizers.
  const bool collects = PyGC_Disable() != 0;
  if (python::host().known_code.size() >= kMaxKnownCode) python::host().known_code.clear();
  Location location = walk_frames(detail);
  if (collects) PyGC_Enable();
  return location;
}

}  // namespace torchy::interpreter
