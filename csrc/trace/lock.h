#pragma once

namespace torchy {

// Guards the trace, the cells and the counters. It is recursive.
//
// A thread never waits for it while holding the GIL, so its holder may take the GIL.
class TraceLock {
 public:
  TraceLock() { acquire(); }
  TraceLock(const TraceLock&) = delete;
  TraceLock& operator=(const TraceLock&) = delete;
  ~TraceLock() { release(); }

  static void acquire();
  static bool try_acquire();
  static void release();
};

}  // namespace torchy
