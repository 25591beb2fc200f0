// Evidence of whether the application's other threads have run, and so may have written mapped memory.
#pragma once
#include <cstdint>
#include <map>
#include <set>

#include "system.h"

// The CPU time of each of the application's threads but the caller.
class ThreadTimes {
public:
    ThreadTimes();
    // Whether any has run, started or ended since the last call. Where the system cannot tell, the answer is yes.
    bool have_advanced();

private:
    std::map<ThreadId, uint64_t> times_;
    bool is_complete_ = true;
};

// While one of these lives, the threads that its own thread starts are the driver's or the layer's.
class StartingHelperThreads {
public:
    StartingHelperThreads();
    ~StartingHelperThreads();
    StartingHelperThreads(const StartingHelperThreads&) = delete;

private:
    std::set<ThreadId> before_;
    bool was_marked_;
};

// The calling thread is the layer's own.
void note_helper_thread();
