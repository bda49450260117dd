#include "trace/lock.h"

#include <mutex>

#include "core/interpreter.h"
#include "core/thread_state.h"
#include "tensor/cell.h"
#include "trace/trace.h"

namespace torchy {
namespace {

constinit std::mutex mutex;

}  // namespace

void TraceLock::acquire() {
  if (this_thread.lock_depth++ > 0) return;
  if (!mutex.try_lock()) {
    const interpreter::GilReleased released;
    mutex.lock();
  }
  bury_abandoned_cells();
}

bool TraceLock::try_acquire() {
  if (this_thread.lock_depth > 0 || !mutex.try_lock()) return false;
  this_thread.lock_depth = 1;
  return true;
}

void TraceLock::release() {
  if (this_thread.lock_depth == 1) {
    bury_abandoned_cells();
    trace().free_retired();
    mutex.unlock();
  }
  --this_thread.lock_depth;
}

}  // namespace torchy
