#include "runtime/limits.h"

#include <unistd.h>

#include <algorithm>

#include "core/interpreter.h"
#include "core/thread_state.h"
#include "cost/fusion.h"
#include "runtime/flush.h"
#include "runtime/runtime.h"

namespace torchy {
namespace {

constexpr int64_t kMaxTraceOps = 4096;
constexpr int64_t kOpsToFinishDecomposing = 256;
constexpr int64_t kMaxLibraryBytes = int64_t{64} << 20;
constexpr int64_t kMaxRetainedBytes = int64_t{64} << 20;
// An audit walks the trace, which takes far less time than computing this many bytes.
constexpr int64_t kBytesPerAudit = int64_t{4} << 20;
// There is an audit anyway after this many ops more than it would walk. It finds deaths that
// nothing reported, and runs what has waited since the last while it retains this much, and this
// many times its own size.
constexpr int kOpsPerReview = 1024;
constexpr int64_t kLargeInputBytes = int64_t{1} << 20;
constexpr int64_t kLargeInputRatio = 8;

struct ThreadAccount {
  Account* account = nullptr;
  int ops_since_review = 0;
};
constinit thread_local ThreadAccount own;

Account& open_account() {
  struct Closer {
    ~Closer() { own.account->in_use = false; }
  };
  auto& accounts = runtime().accounts;
  const auto free = std::ranges::find_if(accounts, [](const Account& one) { return !one.in_use; });
  own.account = free != accounts.end() ? &*free : &accounts.emplace_back();
  own.account->in_use = true;
  thread_local const Closer closer;
  return *own.account;
}

bool review_is_due(const Account& account) {
  return own.ops_since_review >= kOpsPerReview + account.ops;
}

bool trace_is_full(const Account& account, bool allocating) {
  // A flush in the middle of a decomposed op would store all its temporaries.
  const int64_t most = kMaxTraceOps + (this_thread.decomposing ? kOpsToFinishDecomposing : 0);
  return account.ops >= most || (allocating && account.library_bytes >= kMaxLibraryBytes);
}

// Whether it is a result of its thread's ops, rather than a step towards one.
bool is_result(const Value& value) {
  return value.named() || std::ranges::any_of(value.users, [&](const Node* user) {
           return user->account != value.producer->account;
         });
}

// Such a copy retains little more than it would take, and may never be needed.
bool is_whole_relayout(const Node& node) {
  return node.relayout &&
         node.inputs.front().value->nbytes <= node.value()->nbytes + node.value()->nbytes / 8;
}

// Runs the chosen nodes as far as is sure to be needed: what is better left virtual stays so.
void run_to_results(Flush& flush, c10::function_ref<bool(const Node&)> chosen) {
  flush.store_quietly([&](const Value& value) {
    return value.producer->kind == NodeKind::kLibrary && chosen(*value.producer);
  });
  flush.store_quietly([&](const Value& value) {
    const Node& node = *value.producer;
    return chosen(node) && !is_whole_relayout(node) &&
           (is_result(value) || std::ranges::any_of(value.users, std::mem_fn(&Node::relayout))) &&
           !worth_keeping_virtual(node);
  });
}

void shorten_trace(Flush& flush, const Account& account) {
  run_to_results(flush, [&](const Node& node) { return node.account == &account; });
  for (const bool huge_too : {false, true}) {
    if (account.ops <= kMaxTraceOps / 2) return;
    flush.store_quietly([&](const Value& value) {
      return value.producer->account == &account && is_result(value) &&
             (huge_too || !is_huge(value));
    });
  }
}

void free_retained(Flush& flush, Account& account, bool review) {
  const Trace::Visit visit(trace());  // The audit knows nodes by their addresses.
  const uint64_t last_review = review ? std::exchange(account.last_review, trace().now()) : 0;
  const Audit audit(trace(), account);
  if (audit.excess() >= kMaxRetainedBytes) {
    run_to_results(flush, [&](const Node& node) { return audit.retained_for(node) > 0; });
  } else if (review && audit.excess() >= kLargeInputBytes) {
    flush.store_quietly([&](const Value& value) {
      const int64_t retained = audit.retained_for(*value.producer);
      return value.order < last_review && value.named() && retained >= kLargeInputBytes &&
             retained >= kLargeInputRatio * value.nbytes;
    });
  }
}

// Nothing needs such a flush, so a signal handler's exception ends it and is raised where eager
// would raise it: once the op has returned to Python.
void run_limit_flush(c10::function_ref<void(Flush&)> work) {
  if (this_thread.interrupted) return;
  try {
    Flush flush({Reason::kLimit});
    work(flush);
  } catch (const Interrupted& interrupted) {
    interpreter::raise_later(interrupted.error);
  }
}

}  // namespace

bool limits_are_due(bool allocating) {
  const Account* account = own.account;
  if (account == nullptr || account->ops <= 0) return false;
  ++own.ops_since_review;
  return review_is_due(*account) || trace_is_full(*account, allocating) || audit_is_due(*account);
}

void enforce_limits(bool allocating) {
  // An outer scope would not expect the lock to be let go.
  if (this_thread.lock_depth > 1) return;
  Account& account = own_account();
  const bool review = review_is_due(account);
  if (review) own.ops_since_review = 0;
  run_limit_flush([&](Flush& flush) {
    if (trace_is_full(account, allocating)) shorten_trace(flush, account);
    if (review || audit_is_due(account)) free_retained(flush, account, review);
  });
}

Account& own_account() { return own.account != nullptr ? *own.account : open_account(); }

Account* suspect(const Value& value) {
  if (value.users.empty()) return nullptr;
  Account* account = value.users.back()->account;
  account->suspect(value);
  return account;
}

bool audit_is_due(const Account& account) {
  return account.retained_at_most >= kMaxRetainedBytes && account.changed_bytes >= kBytesPerAudit;
}

void relieve_in_destructor(Account& account) noexcept {
  struct Release {
    ~Release() noexcept(false) { TraceLock::release(); }
  };
  try {
    const Release release;
    // In the middle of an op, the next one is soon enough.
    if (this_thread.may_run_python() && interpreter::is_running())
      run_limit_flush([&](Flush& flush) { free_retained(flush, account, /*review=*/false); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Everything stays pending.
  } catch (...) {
    // Python is shutting down, and has ended this daemon thread as it took the GIL back. That
    // cannot unwind through a destructor, so the thread stops here, as it would in Python 3.14.
    for (;;) pause();
  }
}

}  // namespace torchy
