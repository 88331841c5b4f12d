//===- Process.cpp - A tool that never outlives its caller ----------------===//
//
// Only the child itself can ask to die with its parent, and neither LLVM nor
// posix_spawn lets it. So this starts it as they do, by a clone that shares the
// parent's memory until it executes the program.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Target/Process.h"

#include "llvm/ADT/ScopeExit.h"

#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace llvm;
using namespace raddle;
using namespace raddle::target;

static constexpr int kPollMilliseconds = 50;
static constexpr size_t kChildStackBytes = 64 << 10;

namespace {
struct Child {
  const char *const *words;
  int log;
  pid_t parent;
  /// The errno of a start that failed.
  int error = 0;
};
} // namespace

static int becomeProgram(void *argument) {
  Child &child = *static_cast<Child *>(argument);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != child.parent)
    return 1;
  // The parent's handlers must not run here, on its memory.
  for (int number = 1; number < NSIG; ++number)
    if (signal(number, SIG_DFL) == SIG_IGN)
      signal(number, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    dup2(child.log, stream);
    // The log has this number already if the parent closed its own streams.
    fcntl(stream, F_SETFD, 0);
  }
  execv(child.words[0], const_cast<char *const *>(child.words));
  child.error = errno;
  return 1;
}

static pid_t start(Child &child) {
  std::vector<char> stack(kChildStackBytes);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pid_t id = clone(becomeProgram, stack.data() + stack.size(),
                   CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
  if (id < 0)
    child.error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return id;
}

/// Returns false if it was stopped first.
static bool readToEnd(int pipe, std::string &text,
                      const std::atomic<bool> *stop) {
  while (!stop || !*stop) {
    pollfd wanted{pipe, POLLIN, 0};
    if (poll(&wanted, 1, kPollMilliseconds) <= 0)
      continue;
    char piece[4096];
    ssize_t count = read(pipe, piece, sizeof(piece));
    if (count <= 0)
      return true;
    text.append(piece, count);
  }
  return false;
}

Expected<ProcessResult> target::runProcess(ArrayRef<const char *> words,
                                           const std::atomic<bool> *stop) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC))
    return errorCodeToError(errnoAsErrorCode());
  scope_exit closePipe([&] { close(ends[0]); });
  SmallVector<const char *> terminated(words);
  terminated.push_back(nullptr);
  Child child{terminated.data(), ends[1], getpid()};
  pid_t id = start(child);
  close(ends[1]);

  ProcessResult result;
  int status = 0;
  if (id >= 0) {
    if (!readToEnd(ends[0], result.log, stop))
      kill(id, SIGKILL);
    while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
    }
  }
  if (child.error)
    return errorCodeToError({child.error, std::generic_category()});
  if (WIFSIGNALED(status))
    result.failure = "on signal " + std::to_string(WTERMSIG(status)) + " (" +
                     strsignal(WTERMSIG(status)) + ")";
  else if (WEXITSTATUS(status))
    result.failure = "with status " + std::to_string(WEXITSTATUS(status));
  return result;
}
