// All that the layer needs of the operating system. tracetool/system/ has the collector's side of it.
#pragma once
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <set>

#ifdef _WIN32
#define LAYER_EXPORT extern "C" __declspec(dllexport)
#else
#define LAYER_EXPORT extern "C"  // exports.map names it
#endif

// A stream of bytes to and from the collector that TRACETOOL_COLLECTOR names, and the memory that it shares.
// One thread may send while another receives. A failure closes it, and so does a fork, in the child.
class Channel {
public:
    Channel();
    ~Channel();
    Channel(const Channel&) = delete;

    bool is_open() const { return is_open_; }
    void send(const void* content, size_t size);
    bool receive(void* content, size_t size);

    // Null until the memory has come, along with some received bytes.
    uint8_t* shared() const { return shared_; }
    size_t shared_size() const { return shared_size_; }

private:
    void map_shared(intptr_t memory);

    intptr_t handle_ = -1;
    std::atomic<bool> is_open_{false};
    uint8_t* shared_ = nullptr;
    size_t shared_size_ = 0;
#ifdef _WIN32
    uint64_t left_in_frame_ = 0;
#else
    static void close_all_in_child();
#endif
};

// Maps shared pages in one call, instead of a fault for each. It is only a hint.
void prefault(uint8_t* start, size_t size);

using ThreadId = uint64_t;

ThreadId own_thread();
// Those of this process. Empty if the system cannot tell.
std::set<ThreadId> all_threads();
// In nanoseconds or cycles. 0 if the thread has ended, or the system cannot tell.
uint64_t cpu_time(ThreadId thread);
// A mark that the threads inherit which the calling thread starts. Returns whether it had the mark.
bool set_thread_mark(bool is_marked);
bool has_thread_mark(ThreadId thread);
