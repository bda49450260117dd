#include "core/interpreter.h"

#include "core/thread_state.h"
#include "python/binding.h"

namespace torchy::interpreter {

namespace py = pybind11;

bool is_running() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsInitialized() != 0 && Py_IsFinalizing() == 0;
#else
  return Py_IsInitialized() != 0 && _Py_IsFinalizing() == 0;
#endif
}

// PyGILState_Check() says yes on every thread once a subinterpreter has existed.
bool holds_gil() {
  if (Py_IsInitialized() == 0) return false;
#if PY_VERSION_HEX >= 0x030D0000
  const PyThreadState* holder = PyThreadState_GetUnchecked();
#else
  const PyThreadState* holder = _PyThreadState_UncheckedGet();
#endif
  return holder != nullptr && holder == PyGILState_GetThisThreadState();
}

void* release_gil() { return holds_gil() ? PyEval_SaveThread() : nullptr; }

void restore_gil(void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }

bool has_one_reference(const void* object) {
  return object != nullptr && Py_REFCNT(static_cast<PyObject*>(const_cast<void*>(object))) == 1;
}

Compiled compile(const std::string& description) {
  const py::gil_scoped_acquire gil;
  try {
    return {python::host().load_kernel(description).cast<uintptr_t>(), {}};
  } catch (const std::exception& error) {
    return {0, error.what()};
  }
}

std::exception_ptr run_signal_handlers() {
  const py::gil_scoped_acquire gil;
  const py::error_scope untouched;  // A tensor may be dying while an exception is on its way.
  // This also raises what raise_later() has left waiting.
  return Py_MakePendingCalls() == 0 ? nullptr : std::make_exception_ptr(py::error_already_set());
}

void raise_later(std::exception_ptr error) {
  const auto raise = [](void* argument) {
    const std::unique_ptr<std::exception_ptr> waiting(static_cast<std::exception_ptr*>(argument));
    this_thread.interrupted = false;
    try {
      std::rethrow_exception(*waiting);
    } catch (py::error_already_set& raised) {
      raised.restore();
    }
    return -1;
  };
  auto waiting = std::make_unique<std::exception_ptr>(std::move(error));
  // If Python's queue is full, now is better than never.
  if (Py_AddPendingCall(raise, waiting.get()) != 0) std::rethrow_exception(*waiting);
  std::ignore = waiting.release();
  this_thread.interrupted = true;
}

void warn(const std::string& message) {
  if (!is_running()) return;
  const py::gil_scoped_acquire gil;
  const py::error_scope untouched;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, message.c_str(), 1) != 0) PyErr_WriteUnraisable(nullptr);
}

void raise_flush_error(const std::string& message) {
  const py::gil_scoped_acquire gil;
  PyErr_SetString(python::host().flush_error.ptr(), message.c_str());
  throw py::error_already_set();
}

}  // namespace torchy::interpreter
