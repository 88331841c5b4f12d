//===- Workers.cpp - A host thread for each core --------------------------===//

#include "simulator/machine/Workers.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

namespace raddle::sim {
namespace {

class Workers {
public:
  Workers() {
    for (unsigned core = 1; core < std::thread::hardware_concurrency(); ++core)
      std::thread([this] { serve(); }).detach();
  }

  void run(const std::function<void()> &work) {
    std::unique_lock lock(mutex);
    job = &work;
    ++jobsPosted;
    lock.unlock();
    posted.notify_all();
    work();
    lock.lock();
    job = nullptr;
    done.wait(lock, [this] { return busy == 0; });
  }

  const pid_t process = getpid();

private:
  void serve() {
    std::unique_lock lock(mutex);
    for (uint64_t served = 0;;) {
      posted.wait(lock, [&] { return job && served != jobsPosted; });
      served = jobsPosted;
      const std::function<void()> &work = *job;
      ++busy;
      lock.unlock();
      work();
      lock.lock();
      if (--busy == 0)
        done.notify_one();
    }
  }

  std::mutex mutex;
  std::condition_variable posted, done;
  const std::function<void()> *job = nullptr;
  uint64_t jobsPosted = 0;
  unsigned busy = 0;
};

} // namespace

void runOnAllCores(const std::function<void()> &work) {
  // The threads last as long as the process; a forked child starts its own.
  static Workers *workers = nullptr;
  if (!workers || workers->process != getpid())
    workers = new Workers;
  workers->run(work);
}

} // namespace raddle::sim
