#include "summary/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace tfnb::summary {
namespace {

constexpr int kMostWorkers = 8;  // By then memory is the limit.

int ProcessorCount() {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::thread::hardware_concurrency();
}

// Shared with the threads, as one may start after `Share` has returned. It then finds no piece left, and so
// never touches `work`, which is gone by then.
class Job {
 public:
  Job(int64_t first, int64_t last, const Work& work)
      : next_(first), last_(last), left_(last - first), work_(work) {}

  void TakePieces(int worker) {
    for (int64_t piece; (piece = next_++) < last_;) {
      work_(worker, piece);
      if (--left_ == 0) {
        const std::lock_guard lock(mutex_);
        finished_.notify_one();
      }
    }
  }

  // A piece takes less time than falling asleep and waking up, so look a few times first.
  void AwaitLastPiece() {
    const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    while (left_ > 0 && std::chrono::steady_clock::now() < patience) continue;
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [this] { return left_ == 0; });
  }

 private:
  std::atomic<int64_t> next_;
  const int64_t last_;
  std::atomic<int64_t> left_;
  const Work& work_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

}  // namespace

int WorkerCount(int64_t size, int64_t least_each) {
  const int wanted = std::min<int64_t>(size / least_each, kMostWorkers);
  return wanted < 2 ? 1 : std::clamp(ProcessorCount(), 1, wanted);
}

void Share(int workers, int64_t first, int64_t last, const Work& work) {
  if (workers == 1) {
    for (int64_t piece = first; piece < last; ++piece) work(0, piece);
    return;
  }
  const auto job = std::make_shared<Job>(first, last, work);
  try {
    for (int worker = 1; worker < workers; ++worker)
      std::thread([job, worker] { job->TakePieces(worker); }).detach();
  } catch (const std::exception&) {
    // The system has no thread to spare. Those that did start do all the work.
  }
  job->TakePieces(0);
  job->AwaitLastPiece();
}

}  // namespace tfnb::summary
