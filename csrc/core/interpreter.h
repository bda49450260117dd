#pragma once

#include <cstdint>
#include <string>

// What the runtime needs from Python. Implemented in python/interpreter.cpp, so that the rest of
// the extension builds without Python's headers.
namespace torchy::interpreter {

bool holds_gil();

// Lets other Python threads run, if this one holds the GIL.
class GilReleased {
 public:
  GilReleased();
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;
  // Python ends a daemon thread here, by unwinding it, once the interpreter is shutting down.
  ~GilReleased() noexcept(false);

 private:
  void* state_ = nullptr;
};

struct SourceLine {
  std::string file;
  int line = 0;
  auto operator<=>(const SourceLine&) const = default;
};

// The innermost frame outside torch and Torchy and, if that is in a library, the user's frame.
struct Location {
  SourceLine site;
  SourceLine caller;
  auto operator<=>(const Location&) const = default;
};

Location current_location();

// Returns the kernel's address, or 0 after one warning per process.
uintptr_t load_kernel(const std::string& description);

[[noreturn]] void raise_flush_error(const std::string& message);

}  // namespace torchy::interpreter
