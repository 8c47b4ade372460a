#include "op/output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <tuple>

namespace tfnb::op {
namespace {

template <typename Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

int write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = uninterrupted([&] { return write(descriptor, text.data(), text.size()); });
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {  // A full pipe that someone made non-blocking.
      pollfd writable{descriptor, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else {
      return errno;
    }
  }
  return 0;
}

// Workers inherit one open standard output, to which `flock` would admit them all. This lock is per process.
void lock_stdout(short type) {
  struct flock whole{};
  whole.l_type = type;
  uninterrupted([&] { return fcntl(STDOUT_FILENO, F_SETLKW, &whole); });
}

}  // namespace

int append_to_file(const std::string& path, std::string_view line) {
  // Opened for each line, so that the file may be moved or deleted between prints.
  const int file =
      uninterrupted([&] { return open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666); });
  if (file < 0) return errno;
  // A file system without locks still has O_APPEND.
  const bool locked = uninterrupted([&] { return flock(file, LOCK_EX); }) == 0;
  const off_t start = lseek(file, 0, SEEK_END);
  int error = write_all(file, line);
  if (error && locked) std::ignore = ftruncate(file, start);  // Half a line would swallow the next one.
  flock(file, LOCK_UN);  // Closing would not unlock it if another thread has just forked.
  if (close(file) != 0 && !error && errno != EINTR) error = errno;
  return error;
}

int write_to_stdout(std::string_view line) {
  flockfile(stdout);
  lock_stdout(F_WRLCK);
  std::fflush(stdout);
  const int error = write_all(STDOUT_FILENO, line);
  lock_stdout(F_UNLCK);
  funlockfile(stdout);
  return error;
}

}  // namespace tfnb::op
