// Finds the line of Python that is running, and whose it is.
#include "core/interpreter.h"
#include "python/binding.h"

namespace torchy::interpreter {
namespace {

namespace py = pybind11;

enum class Owner : uint8_t { kTorchy, kTorch, kLibrary, kGenerated, kUser };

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

class PythonFrame {
 public:
  explicit PythonFrame(PyFrameObject* frame)
      : frame_(frame),
        code_(
            py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)))),
        file_(bytes_of_text(code().co_filename)) {}

  Owner owner() const {
    const Owner owner = owner_of_file(file_);
    return owner == Owner::kUser && is_in_a_library_package() ? Owner::kGenerated : owner;
  }
  SourceLine line() const { return {file_, std::max(PyFrame_GetLineNumber(frame_), 0)}; }
  std::string function() const { return module() + "." + bytes_of_text(code().co_qualname); }

 private:
  const PyCodeObject& code() const { return *reinterpret_cast<PyCodeObject*>(code_.ptr()); }

  std::string module() const {
    const auto globals = py::reinterpret_steal<py::object>(PyFrame_GetGlobals(frame_));
    return bytes_of_text(PyDict_GetItemString(globals.ptr(), "__name__"));
  }

  // Libraries write modules of their own into temporary files.
  bool is_in_a_library_package() const {
    const std::string name = module();
    const size_t dot = name.find('.');
    if (dot == std::string::npos) return false;
    PyObject* package = PyDict_GetItemString(PyImport_GetModuleDict(), name.substr(0, dot).c_str());
    if (package == nullptr || !PyModule_Check(package)) return false;
    PyObject* file = PyDict_GetItemString(PyModule_GetDict(package), "__file__");
    return owner_of_file(bytes_of_text(file)) <= Owner::kLibrary;
  }

  PyFrameObject* frame_;
  py::object code_;
  std::string file_;
};

Location walk_frames(Detail detail) {
  Location location;
  bool wants_function = detail == Detail::kAll;
  SourceLine generated;  // The outermost such line is the user's, if the program came from -c.
  auto next = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (next) {
    auto* raw = reinterpret_cast<PyFrameObject*>(next.ptr());
    const PythonFrame frame(raw);
    const Owner owner = frame.owner();
    if (wants_function && owner != Owner::kTorchy) {
      std::string function = owner <= Owner::kLibrary ? frame.function() : "";
      wants_function = starts_with_any(function, kWrappers);
      if (!wants_function) location.function = std::move(function);
    }
    if (owner >= Owner::kLibrary && location.site.file.empty()) {
      location.site = frame.line();
      if (owner == Owner::kUser || (owner == Owner::kLibrary && detail == Detail::kSite))
        return location;
    } else if (owner == Owner::kUser) {
      location.caller = frame.line();
      return location;
    } else if (owner == Owner::kGenerated) {
      generated = frame.line();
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
  Location location = walk_frames(detail);
  if (collects) PyGC_Enable();
  return location;
}

}  // namespace torchy::interpreter
