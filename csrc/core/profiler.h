#pragma once

#include <ATen/record_function.h>

#include <memory>

// What torch.profiler, and other observers of ops, are told.
namespace torchy {

inline bool ops_are_observed() {
  return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value();
}

// Lasts for a scope. Its name is made only if it is observed.
class ProfilerEvent {
 public:
  template <class Name>
  explicit ProfilerEvent(const Name& name) {
    if (!ops_are_observed()) return;
    record_ = std::make_unique<at::RecordFunction>(at::RecordScope::FUNCTION);
    if (record_->isActive()) record_->before(std::string_view("torchy::" + name()));
  }

 private:
  std::unique_ptr<at::RecordFunction> record_;
};

}  // namespace torchy
