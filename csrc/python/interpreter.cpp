#include "core/interpreter.h"

#include <thread>

#include "python/binding.h"

namespace torchy {

python::Host& python::host() {
  static auto* const instance = new Host;
  return *instance;
}

namespace interpreter {
namespace {

namespace py = pybind11;

bool usable() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsInitialized() != 0 && Py_IsFinalizing() == 0;
#else
  return Py_IsInitialized() != 0 && _Py_IsFinalizing() == 0;
#endif
}

bool inside(std::string_view file, const std::vector<std::string>& folders) {
  return std::ranges::any_of(folders,
                             [&](const std::string& folder) { return file.starts_with(folder); });
}

std::string file_of(PyFrameObject* frame) {
  const auto code =
      py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  PyObject* name = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
  if (PyUnicode_IS_ASCII(name)) return PyUnicode_AsUTF8(name);
  const auto encoded = py::reinterpret_steal<py::bytes>(PyUnicode_EncodeFSDefault(name));
  if (!encoded) PyErr_Clear();
  return encoded ? std::string(encoded) : std::string();
}

// Collection is paused: a finalizer that used a tensor here would wait for the flush for ever.
uintptr_t call_compiler(const std::string& description, std::string& failure) {
  const py::gil_scoped_acquire gil;
  const bool collecting = PyGC_Disable() != 0;
  uintptr_t address = 0;
  try {
    address = python::host().load_kernel(description).cast<uintptr_t>();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  if (collecting) PyGC_Enable();
  return address;
}

void warn_once(const std::string& failure) {
  static bool warned = false;
  if (std::exchange(warned, true)) return;
  const py::gil_scoped_acquire gil;
  const std::string text =
      "Torchy could not compile a kernel, and runs its ops one by one instead: " +
      failure.substr(0, failure.find('\n'));
  if (PyErr_WarnEx(PyExc_RuntimeWarning, text.c_str(), 1) != 0) PyErr_WriteUnraisable(nullptr);
}

}  // namespace

bool holds_gil() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

GilReleased::GilReleased() : state_(holds_gil() ? PyEval_SaveThread() : nullptr) {}

GilReleased::~GilReleased() noexcept(false) {
  if (state_ != nullptr) PyEval_RestoreThread(static_cast<PyThreadState*>(state_));
}

Location current_location() {
  Location location;
  if (!usable()) return location;
  const py::gil_scoped_acquire gil;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    auto* raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    std::string file = file_of(raw);
    if (!inside(file, python::host().own_folders)) {
      const bool library = inside(file, python::host().library_folders);
      SourceLine& line = location.site.file.empty() ? location.site : location.caller;
      if (!library || &line == &location.site) line = {std::move(file), PyFrame_GetLineNumber(raw)};
      if (!library) break;
    }
    frame = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return location;
}

// The compiler runs on a thread of its own, so that the user's signal handlers, debugger and
// torch.compile, which all act on the calling thread, neither see it nor interrupt a flush.
uintptr_t load_kernel(const std::string& description) {
  if (!usable()) return 0;
  uintptr_t address = 0;
  std::string failure;
  try {
    const GilReleased released;
    std::thread([&] { address = call_compiler(description, failure); }).join();
  } catch (const std::system_error& error) {
    failure = error.what();
  }
  if (address == 0) warn_once(failure);
  return address;
}

void raise_flush_error(const std::string& message) {
  const py::gil_scoped_acquire gil;
  PyErr_SetString(python::host().flush_error.ptr(), message.c_str());
  throw py::error_already_set();
}

}  // namespace interpreter
}  // namespace torchy
