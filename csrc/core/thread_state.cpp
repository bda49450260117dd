#include "core/thread_state.h"

#include <c10/core/InferenceMode.h>

#if __has_include(<c10/core/impl/FakeTensorModeTLS.h>)
#include <c10/core/impl/FakeTensorModeTLS.h>
#define TORCHY_HAS_FAKE_MODE
#endif

namespace torchy {
namespace {

using c10::DispatchKeySet;

constexpr DispatchKeySet kAboveCapture = DispatchKeySet(DispatchKeySet::FULL) -
                                         DispatchKeySet(DispatchKeySet::FULL_AFTER, kCaptureKey) -
                                         DispatchKeySet(kCaptureKey);
constexpr DispatchKeySet kBackendSelect(c10::DispatchKey::BackendSelect);

}  // namespace

BareDispatch::BareDispatch(bool capture)
    : keys_(capture ? kBackendSelect | DispatchKeySet(kCaptureKey) : kBackendSelect,
            capture ? kAboveCapture : kAboveCapture | DispatchKeySet(kCaptureKey)) {}

void attach_thread() {
  this_thread.attached = true;
  c10::impl::tls_set_dispatch_key_included(kCaptureKey, true);
}

void reattach_thread() {
  if (this_thread.attached && !c10::impl::tls_is_dispatch_key_excluded(kCaptureKey))
    attach_thread();
}

bool fake_mode_is_on() {
#ifdef TORCHY_HAS_FAKE_MODE
  return c10::impl::FakeTensorModeTLS::get_state() != nullptr;
#else
  return false;
#endif
}

bool capture_key_is_active() {
  const auto keys = c10::impl::tls_local_dispatch_key_set();
  return keys.included_.has(kCaptureKey) && !keys.excluded_.has(kCaptureKey);
}

c10::impl::LocalDispatchKeySet keys_between_ops(c10::impl::LocalDispatchKeySet keys) {
  if (!c10::InferenceMode::is_enabled())
    keys.excluded_ = keys.excluded_ - c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  return keys;
}

}  // namespace torchy
