#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <tuple>

// What the runtime needs from Python. Implemented in python/interpreter.cpp, so that the rest of
// the extension builds without Python's headers.
namespace torchy::interpreter {

bool holds_gil();
// Lets other Python threads run. Returns what restore_gil() needs, or null if the GIL was not held.
void* release_gil();
// Python ends a daemon thread here, by unwinding it, once the interpreter is shutting down.
void restore_gil(void* state);

// False for null. Unlike PyTorch's own test, it does not take the GIL.
bool has_one_reference(const void* object);

struct SourceLine {
  std::string file;
  int line = 0;

  bool operator==(const SourceLine&) const = default;
  // The line comes first, as paths share long prefixes.
  auto operator<=>(const SourceLine& other) const {
    return std::tie(line, file) <=> std::tie(other.line, other.file);
  }
};

struct Location {
  SourceLine site;       // The innermost frame outside torch and Torchy.
  SourceLine caller;     // If that is in a library or in generated code, the user's frame.
  std::string function;  // The innermost one outside Torchy, with its module, unless the user's.
  auto operator<=>(const Location&) const = default;
};

// kSite is quicker. It gives no function, and a caller only for generated code.
enum class Detail : uint8_t { kSite, kAll };
Location current_location(Detail detail = Detail::kAll);

struct Compiled {
  uintptr_t address = 0;  // 0 if it failed,
  std::string failure;    // for this reason.
};

// Calls the compiler, which takes the GIL for itself.
Compiled compile(const std::string& description);

// False once the interpreter is shutting down.
bool is_running();

// Runs the handlers of signals that have arrived, and returns what one raised. For the main thread.
std::exception_ptr run_signal_handlers();
// Raises that at the main thread's next bytecode, and then clears ThreadState::interrupted.
void raise_later(std::exception_ptr error);

void warn(const std::string& message);

[[noreturn]] void raise_flush_error(const std::string& message);

}  // namespace torchy::interpreter
