#include "threads.h"

#include <utility>

#include "support.h"

namespace {

std::mutex& helpers_mutex = *new std::mutex;
std::set<ThreadId>& helpers = *new std::set<ThreadId>;

// Some sandboxes count CPU time in ticks of milliseconds, which a thread that mostly sleeps never gets.
bool clocks_are_exact() {
    static const bool are_exact = [] {
        const uint64_t first = cpu_time(own_thread());
        all_threads();
        const uint64_t passed = cpu_time(own_thread()) - first;
        return passed % 1'000'000 != 0;
    }();
    return are_exact;
}

}  // namespace

ThreadTimes::ThreadTimes() {
    Lock lock(helpers_mutex);
    std::set<ThreadId> threads = all_threads();
    is_complete_ = !threads.empty();
    // The ids of ended threads are used again.
    for (auto each = helpers.begin(); each != helpers.end();) {
        each = threads.erase(*each) ? std::next(each) : helpers.erase(each);
    }
    threads.erase(own_thread());
    for (ThreadId thread : threads) times_[thread] = cpu_time(thread);
}

bool ThreadTimes::have_advanced() {
    const ThreadTimes before = std::exchange(*this, ThreadTimes());
    return !is_complete_ || times_ != before.times_ || (!times_.empty() && !clocks_are_exact());
}

// The mark tells the driver's threads from those that the application starts elsewhere at the same time.
StartingHelperThreads::StartingHelperThreads() : before_(all_threads()), was_marked_(set_thread_mark(true)) {}

StartingHelperThreads::~StartingHelperThreads() {
    set_thread_mark(was_marked_);
    Lock lock(helpers_mutex);
    for (ThreadId thread : all_threads()) {
        if (!before_.count(thread) && has_thread_mark(thread)) helpers.insert(thread);
    }
}

void note_helper_thread() {
    Lock lock(helpers_mutex);
    helpers.insert(own_thread());
}
