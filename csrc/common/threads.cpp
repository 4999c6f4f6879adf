#include "common/threads.h"

#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#endif
#ifdef __linux__
#include <sched.h>
#endif

namespace occrl {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPollPeriod = 50ms;
// Waking a sleeping thread takes about this long, so a shorter wait is better spent awake.
constexpr auto kSpin = 100us;
constexpr int kMaxHelpers = 255;

template <class Done>
void spin_until(Done done) {
  const auto deadline = Clock::now() + kSpin;
  while (!done() && Clock::now() < deadline) std::this_thread::yield();
}

struct Job {
  const std::function<void()>& work;
  int vacancies;
  std::atomic<int> running{0};
  std::exception_ptr error{};
};

// Several callers may have jobs open at once. Each works on its own, so none waits for a helper
// that is busy elsewhere.
class Pool {
 public:
  void run(int helpers, Interrupt& interrupt, const std::function<void()>& work) {
    Job job{work, std::min(helpers, kMaxHelpers)};
    std::unique_lock lock(mutex_);
    start_helpers(job.vacancies);
    steer_helpers_away();
    open_.push_back(&job);
    ++posted_;
    lock.unlock();
    for (int i = 0; i < std::min(helpers, kMaxHelpers); ++i) opened_.notify_one();
    perform(job);

    lock.lock();
    close(job);
    lock.unlock();
    const auto finished = [&] { return job.running == 0; };
    spin_until(finished);
    lock.lock();
    while (!finished_.wait_for(lock, kPollPeriod, finished)) {
      lock.unlock();
      interrupt.requested();
      lock.lock();
    }
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  void start_helpers(int helpers) {
    try {
      while (static_cast<int>(helpers_.size()) < helpers) {
        helpers_.emplace_back([this] { serve(); });
        avoided_processor_ = -1;
      }
    } catch (const std::system_error&) {
      // The process may start no more threads; those it has do the work.
    }
  }

  // Linux may wake a helper on the caller's own processor, and take milliseconds to move it to an
  // idle one. So helpers may run wherever the caller may, except where the caller is.
  void steer_helpers_away() {
#ifdef __linux__
    const int here = sched_getcpu();
    cpu_set_t allowed;
    if (here < 0 || here == avoided_processor_) return;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
    CPU_CLR(here, &allowed);
    for (std::thread& helper : helpers_) {
      pthread_setaffinity_np(helper.native_handle(), sizeof allowed, &allowed);
    }
    avoided_processor_ = here;
#endif
  }

  void close(Job& job) { open_.erase(std::remove(open_.begin(), open_.end(), &job), open_.end()); }

  void perform(Job& job) {
    try {
      job.work();
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      job.error = std::current_exception();
    }
  }

  void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      if (open_.empty()) {
        const uint64_t seen = posted_;
        lock.unlock();
        spin_until([&] { return posted_ != seen; });
        lock.lock();
      }
      opened_.wait(lock, [&] { return !open_.empty(); });
      Job& job = *open_.front();
      ++job.running;
      if (--job.vacancies == 0) close(job);
      lock.unlock();
      perform(job);
      lock.lock();
      close(job);
      if (--job.running == 0) finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable opened_, finished_;
  std::vector<Job*> open_;
  std::atomic<uint64_t> posted_{0};
  std::vector<std::thread> helpers_;
  int avoided_processor_ = -1;
};

// Never destroyed, since its threads may outlive `main`. A forked child has none of those threads
// and may have inherited a held lock, so it starts a pool of its own.
Pool* pool = [] {
#ifndef _WIN32
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
  return new Pool;
}();

}  // namespace

bool Interrupt::requested() {
  if (poll_ && !seen() && std::this_thread::get_id() == owner_) {
    const auto now = Clock::now();
    if (now >= next_poll_) {
      // The first call only starts the clock: short calls never poll.
      if (next_poll_ != Clock::time_point{} && poll_()) seen_ = true;
      next_poll_ = now + kPollPeriod;
    }
  }
  return seen();
}

int available_processors() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

void run_with_helpers(int helpers, Interrupt& interrupt, const std::function<void()>& work) {
  if (helpers < 1) return work();
  pool->run(helpers, interrupt, work);
}

}  // namespace occrl
