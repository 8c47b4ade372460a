#include "summary/threads.h"

#include <algorithm>
#include <atomic>
#include <system_error>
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

}  // namespace

int WorkerCount(int64_t size, int64_t least_each) {
  const int wanted = std::min<int64_t>(size / least_each, kMostWorkers);
  return wanted < 2 ? 1 : std::clamp(ProcessorCount(), 1, wanted);
}

void Share(int workers, int64_t first, int64_t last, const std::function<void(int, int64_t)>& work) {
  std::atomic<int64_t> next{first};
  const auto take_pieces = [&](int worker) {
    for (int64_t piece; (piece = next++) < last;) work(worker, piece);
  };
  std::thread threads[kMostWorkers];
  try {
    for (int worker = 1; worker < workers; ++worker) threads[worker] = std::thread(take_pieces, worker);
  } catch (const std::exception&) {
    // The system has no thread to spare. Those that did start do all the work.
  }
  take_pieces(0);
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
}

}  // namespace tfnb::summary
