#include "system.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

namespace {

// The layer stays loaded, since its tables outlive an instance.
[[maybe_unused]] const BOOL is_pinned = [] {
    static const wchar_t inside = 0;
    HMODULE module;
    return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, &inside, &module);
}();

HANDLE as_handle(intptr_t number) { return reinterpret_cast<HANDLE>(number); }

// Overlapped, since a blocking read would hold up other threads' writes to the same pipe.
template <typename Byte, typename Function>
bool transfer_all(Function read_or_write, intptr_t pipe, Byte* content, size_t size) {
    const HANDLE finished = CreateEventW(nullptr, TRUE, FALSE, nullptr);
    while (finished && size) {
        OVERLAPPED state{};
        state.hEvent = finished;
        DWORD count = DWORD(std::min<size_t>(size, 1 << 20));
        const bool is_done = read_or_write(as_handle(pipe), content, count, nullptr, &state);
        if (!is_done && GetLastError() != ERROR_IO_PENDING) break;
        if (!GetOverlappedResult(as_handle(pipe), &state, &count, TRUE)) break;
        content += count;
        size -= count;
    }
    if (finished) CloseHandle(finished);
    return size == 0;
}

template <typename Function>
Function* from_ntdll(const char* name) {
    const auto found = reinterpret_cast<void (*)()>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name));
    return reinterpret_cast<Function*>(found);
}

// With the time of its start, since Windows soon gives an ended thread's number to another.
ThreadId id_of(HANDLE thread) {
    FILETIME start{}, unused[3];
    GetThreadTimes(thread, &start, &unused[0], &unused[1], &unused[2]);
    return ThreadId(start.dwLowDateTime) << 32 | GetThreadId(thread);
}

}  // namespace

// A named pipe, because a socket drops what is still unread when its process dies.
Channel::Channel() {
    wchar_t name[128];
    const DWORD length = GetEnvironmentVariableW(L"TRACETOOL_COLLECTOR", name, 128);
    if (length == 0 || length >= 128) return;
    const std::wstring path = std::wstring(LR"(\\.\pipe\)") + name;
    constexpr DWORD FLAGS = FILE_FLAG_OVERLAPPED | SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION;
    while (true) {
        const HANDLE pipe =
            CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE, 0, nullptr, OPEN_EXISTING, FLAGS, nullptr);
        handle_ = reinterpret_cast<intptr_t>(pipe);
        is_open_ = pipe != INVALID_HANDLE_VALUE;
        if (is_open_ || GetLastError() != ERROR_PIPE_BUSY) return;
        WaitNamedPipeW(path.c_str(), 100);
    }
}

Channel::~Channel() {
    if (handle_ != -1) CloseHandle(as_handle(handle_));
    if (shared_) UnmapViewOfFile(shared_);
}

void Channel::send(const void* content, size_t size) {
    if (is_open_ && !transfer_all(WriteFile, handle_, static_cast<const char*>(content), size)) is_open_ = false;
}

// The collector sends frames: a length, a handle of this process to shared memory or 0, and that many bytes.
bool Channel::receive(void* content, size_t size) {
    auto read = [&](void* target, size_t count) {
        if (!transfer_all(ReadFile, handle_, static_cast<char*>(target), count)) is_open_ = false;
    };
    for (size_t done = 0; is_open_ && done < size;) {
        if (!left_in_frame_) {
            uint64_t header[2] = {};
            read(header, sizeof header);
            left_in_frame_ = header[0];
            if (is_open_ && header[1]) map_shared(intptr_t(header[1]));
        }
        const size_t count = size_t(std::min<uint64_t>(size - done, left_in_frame_));
        read(static_cast<char*>(content) + done, count);
        done += count;
        left_in_frame_ -= count;
    }
    return is_open_;
}

void Channel::map_shared(intptr_t memory) {
    void* view = shared_ ? nullptr : MapViewOfFile(as_handle(memory), FILE_MAP_WRITE, 0, 0, 0);
    if (MEMORY_BASIC_INFORMATION region; view && VirtualQuery(view, &region, sizeof region)) {
        shared_ = static_cast<uint8_t*>(view);
        shared_size_ = region.RegionSize;
    }
    CloseHandle(as_handle(memory));
}

void prefault(uint8_t*, size_t) {}

ThreadId own_thread() { return id_of(GetCurrentThread()); }

// A Toolhelp snapshot would list the threads of the whole machine, which takes milliseconds.
std::set<ThreadId> all_threads() {
    constexpr LONG NO_MORE_ENTRIES = LONG(0x8000001A);
    static const auto next = from_ntdll<LONG WINAPI(HANDLE, HANDLE, DWORD, ULONG, ULONG, HANDLE*)>("NtGetNextThread");
    if (!next) return {};
    std::set<ThreadId> found;
    for (HANDLE last = nullptr, thread;; last = thread) {
        const LONG status = next(GetCurrentProcess(), last, THREAD_QUERY_LIMITED_INFORMATION, 0, 0, &thread);
        if (last) CloseHandle(last);
        if (status != 0) return status == NO_MORE_ENTRIES ? found : std::set<ThreadId>();
        found.insert(id_of(thread));
    }
}

uint64_t cpu_time(ThreadId thread) {
    ULONG64 cycles = 0;
    if (const HANDLE opened = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, FALSE, DWORD(thread))) {
        if (!QueryThreadCycleTime(opened, &cycles)) cycles = 0;
        CloseHandle(opened);
    }
    return cycles;
}

// A thread inherits nothing here. It counts as marked if its first function is in a Vulkan driver's library.
bool set_thread_mark(bool) { return false; }

bool has_thread_mark(ThreadId thread) {
    constexpr int START_ADDRESS = 9;
    constexpr DWORD LOOKUP = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    static const auto query = from_ntdll<LONG WINAPI(HANDLE, int, void*, ULONG, ULONG*)>("NtQueryInformationThread");
    const HANDLE opened = query ? OpenThread(THREAD_QUERY_INFORMATION, FALSE, DWORD(thread)) : nullptr;
    if (!opened) return false;
    const wchar_t* start = nullptr;
    const bool is_known = query(opened, START_ADDRESS, &start, sizeof start, nullptr) == 0 && start;
    CloseHandle(opened);
    HMODULE module;
    if (!is_known || !GetModuleHandleExW(LOOKUP, start, &module)) return false;
    return GetProcAddress(module, "vk_icdGetInstanceProcAddr") != nullptr;
}

#else

#include <dirent.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <ctime>

namespace {

// Never destroyed, like every global of the layer: an application's threads may call it while the process exits.
std::mutex& channels_mutex = *new std::mutex;
std::set<Channel*>& channels = *new std::set<Channel*>;

// A thread inherits its signal mask, so a blocked signal serves as the mark. Nothing sends this one.
constexpr int MARK = SIGSTKFLT;

}  // namespace

Channel::Channel() {
    static std::once_flag once;
    std::call_once(once, [] {
        pthread_atfork([] { channels_mutex.lock(); }, [] { channels_mutex.unlock(); }, close_all_in_child);
    });

    const char* name = std::getenv("TRACETOOL_COLLECTOR");
    sockaddr_un address{AF_UNIX};
    if (!name || std::strlen(name) >= sizeof address.sun_path) return;
    std::memcpy(address.sun_path + 1, name, std::strlen(name));  // an abstract name starts with a zero
    const socklen_t length = offsetof(sockaddr_un, sun_path) + 1 + std::strlen(name);
    {
        std::lock_guard lock(channels_mutex);
        handle_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        channels.insert(this);
    }
    do {
        is_open_ = connect(handle_, reinterpret_cast<sockaddr*>(&address), length) == 0;
    } while (!is_open_ && errno == EINTR);
}

Channel::~Channel() {
    std::lock_guard lock(channels_mutex);
    channels.erase(this);
    if (handle_ >= 0) close(handle_);
    if (shared_) munmap(shared_, shared_size_);
}

// The collector learns of a process's end from its socket's, so a forked child must not keep that open.
void Channel::close_all_in_child() {
    for (Channel* channel : channels) {
        close(channel->handle_);
        channel->handle_ = -1;
        channel->is_open_ = false;
    }
    channels_mutex.unlock();
}

void Channel::send(const void* content, size_t size) {
    for (size_t done = 0; is_open_ && done < size;) {
        const ssize_t sent = ::send(handle_, static_cast<const char*>(content) + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) is_open_ = false;
        done += std::max<ssize_t>(sent, 0);
    }
}

bool Channel::receive(void* content, size_t size) {
    for (size_t done = 0; is_open_ && done < size;) {
        iovec rest{static_cast<char*>(content) + done, size - done};
        alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
        msghdr message{};
        message.msg_iov = &rest;
        message.msg_iovlen = 1;
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        const ssize_t received = recvmsg(handle_, &message, MSG_CMSG_CLOEXEC);
        if (received < 0 && errno == EINTR) continue;
        if (received <= 0) return is_open_ = false;
        if (const cmsghdr* attached = CMSG_FIRSTHDR(&message); attached && attached->cmsg_type == SCM_RIGHTS) {
            int file;
            std::memcpy(&file, CMSG_DATA(attached), sizeof file);
            map_shared(file);
        }
        done += received;
    }
    return is_open_;
}

void Channel::map_shared(intptr_t memory) {
    struct stat status;
    if (!shared_ && fstat(memory, &status) == 0) {
        void* mapping = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
        if (mapping != MAP_FAILED) {
            shared_ = static_cast<uint8_t*>(mapping);
            shared_size_ = status.st_size;
        }
    }
    close(memory);
}

void prefault(uint8_t* start, size_t size) {
    constexpr int POPULATE_READ = 22;  // Linux 5.14, which the headers that wheels are built with predate
    madvise(start, size, POPULATE_READ);
}

ThreadId own_thread() { return syscall(SYS_gettid); }

// /proc may not be this process's to read.
std::set<ThreadId> all_threads() {
    std::set<ThreadId> found;
    if (DIR* folder = opendir("/proc/self/task")) {
        while (const dirent* entry = readdir(folder)) found.insert(std::atoi(entry->d_name));
        closedir(folder);
    }
    found.erase(0);
    return found.count(own_thread()) ? found : std::set<ThreadId>();
}

// Linux derives the clock from the thread's id, as pthread_getcpuclockid does.
uint64_t cpu_time(ThreadId thread) {
    constexpr uint32_t SCHEDULER_TIME_OF_THREAD = 6;
    timespec time{};
    clock_gettime(clockid_t(~thread << 3 | SCHEDULER_TIME_OF_THREAD), &time);
    return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

bool set_thread_mark(bool is_marked) {
    sigset_t mark, before;
    sigemptyset(&mark);
    sigaddset(&mark, MARK);
    pthread_sigmask(is_marked ? SIG_BLOCK : SIG_UNBLOCK, &mark, &before);
    return sigismember(&before, MARK);
}

bool has_thread_mark(ThreadId thread) {
    unsigned long long blocked = 0;
    if (FILE* file = std::fopen(("/proc/self/task/" + std::to_string(thread) + "/status").c_str(), "re")) {
        char line[256];
        while (std::fgets(line, sizeof line, file) && std::sscanf(line, "SigBlk: %llx", &blocked) != 1) continue;
        std::fclose(file);
    }
    return blocked >> (MARK - 1) & 1;
}

#endif
