#include "threads.h"

#include <dirent.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <utility>

#include "support.h"

namespace {

std::mutex& helpers_mutex = *new std::mutex;
std::set<pid_t>& helpers = *new std::set<pid_t>;

pid_t own_thread() { return syscall(SYS_gettid); }

// Empty if /proc is not this process's to read.
std::set<pid_t> all_threads() {
    std::set<pid_t> found;
    if (DIR* folder = opendir("/proc/self/task")) {
        while (const dirent* entry = readdir(folder)) found.insert(std::atoi(entry->d_name));
        closedir(folder);
    }
    found.erase(0);
    return found.count(own_thread()) ? found : std::set<pid_t>();
}

// Linux derives the clock from the thread's id, as pthread_getcpuclockid does. 0 if the thread has ended.
uint64_t cpu_nanoseconds(pid_t thread) {
    constexpr uint32_t SCHEDULER_TIME_OF_THREAD = 6;
    timespec time{};
    clock_gettime(clockid_t(~uint32_t(thread) << 3 | SCHEDULER_TIME_OF_THREAD), &time);
    return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

// Some sandboxes count CPU time in ticks of milliseconds, which a thread that mostly sleeps never gets.
bool clocks_are_exact() {
    static const bool are_exact = [] {
        const uint64_t first = cpu_nanoseconds(own_thread());
        all_threads();
        const uint64_t passed = cpu_nanoseconds(own_thread()) - first;
        return passed % 1'000'000 != 0;
    }();
    return are_exact;
}

// A thread inherits its signal mask, so a blocked signal tells the driver's threads from those that the application
// starts elsewhere at the same time. Nothing sends this one.
constexpr int MARK = SIGSTKFLT;

// Returns whether the calling thread had the mark.
bool set_mark(bool is_marked) {
    sigset_t mark, before;
    sigemptyset(&mark);
    sigaddset(&mark, MARK);
    pthread_sigmask(is_marked ? SIG_BLOCK : SIG_UNBLOCK, &mark, &before);
    return sigismember(&before, MARK);
}

bool has_mark(pid_t thread) {
    unsigned long long blocked = 0;
    if (FILE* file = std::fopen(("/proc/self/task/" + std::to_string(thread) + "/status").c_str(), "re")) {
        char line[256];
        while (std::fgets(line, sizeof line, file) && std::sscanf(line, "SigBlk: %llx", &blocked) != 1) continue;
        std::fclose(file);
    }
    return blocked >> (MARK - 1) & 1;
}

}  // namespace

ThreadTimes::ThreadTimes() {
    Lock lock(helpers_mutex);
    std::set<pid_t> threads = all_threads();
    is_complete_ = !threads.empty();
    // The ids of ended threads are used again.
    for (auto each = helpers.begin(); each != helpers.end();) {
        each = threads.erase(*each) ? std::next(each) : helpers.erase(each);
    }
    threads.erase(own_thread());
    for (pid_t thread : threads) nanoseconds_[thread] = cpu_nanoseconds(thread);
}

bool ThreadTimes::have_advanced() {
    const ThreadTimes before = std::exchange(*this, ThreadTimes());
    return !is_complete_ || nanoseconds_ != before.nanoseconds_ || (!nanoseconds_.empty() && !clocks_are_exact());
}

StartingHelperThreads::StartingHelperThreads() : before_(all_threads()), was_marked_(set_mark(true)) {}

StartingHelperThreads::~StartingHelperThreads() {
    set_mark(was_marked_);
    Lock lock(helpers_mutex);
    for (pid_t thread : all_threads()) {
        if (!before_.count(thread) && has_mark(thread)) helpers.insert(thread);
    }
}

void note_helper_thread() {
    Lock lock(helpers_mutex);
    helpers.insert(own_thread());
}
