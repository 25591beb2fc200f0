#include "link.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <set>

Message::Message(std::string_view kind, size_t fields) { list(fields + 1).text(kind); }

Message& Message::list(size_t length) { return length < 16 ? header(0x90 | length, 0, 0) : header(0xdd, length, 4); }
Message& Message::map(size_t pairs) { return header(0x80 | pairs, 0, 0); }
Message& Message::number(uint64_t value) { return value < 128 ? header(value, 0, 0) : header(0xcf, value, 8); }
Message& Message::flag(bool value) { return header(value ? 0xc3 : 0xc2, 0, 0); }
Message& Message::nothing() { return header(0xc0, 0, 0); }

Message& Message::bytes(std::string_view content) {
    header(0xc6, content.size(), 4);
    encoded_ += content;
    return *this;
}

Message& Message::text(std::string_view ascii) {
    header(0xd9, ascii.size(), 1);
    encoded_ += ascii;
    return *this;
}

Message& Message::object(Kind kind, uint64_t key) { return header(0xd7, uint8_t(kind), 1).header(key >> 56, key, 7); }

Message& Message::append(const Message& part) {
    encoded_ += part.encoded_;
    return *this;
}

Message& Message::header(uint8_t code, uint64_t value, int width) {
    encoded_ += char(code);
    while (width--) encoded_ += char(value >> 8 * width);
    return *this;
}

namespace {

// Never destroyed, like every global of the layer: an application's threads may call it while the process exits.
std::mutex& links_mutex = *new std::mutex;
std::set<Link*>& links = *new std::set<Link*>;

}  // namespace

Link::Link() {
    static std::once_flag once;
    std::call_once(
        once, [] { pthread_atfork([] { links_mutex.lock(); }, [] { links_mutex.unlock(); }, close_all_in_child); });

    const char* name = std::getenv("TRACETOOL_COLLECTOR");
    sockaddr_un address{AF_UNIX};
    if (!name || std::strlen(name) >= sizeof address.sun_path) return;
    std::memcpy(address.sun_path + 1, name, std::strlen(name));  // an abstract name starts with a zero
    const socklen_t length = offsetof(sockaddr_un, sun_path) + 1 + std::strlen(name);
    {
        Lock lock(links_mutex);
        socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        links.insert(this);
    }
    do {
        is_open_ = connect(socket_, reinterpret_cast<sockaddr*>(&address), length) == 0;
    } while (!is_open_ && errno == EINTR);
}

Link::~Link() {
    if (is_open_) send_all(unsent_.data(), unsent_.size());
    Lock lock(links_mutex);
    links.erase(this);
    if (socket_ >= 0) close(socket_);
    if (shared_) munmap(shared_, shared_size_);
}

// The collector learns of a process's end from its socket's, so a forked child must not keep that open.
void Link::close_all_in_child() {
    for (Link* link : links) {
        close(link->socket_);
        link->socket_ = -1;
        link->is_open_ = false;
    }
    links_mutex.unlock();
}

void Link::tell(const Message& message) { send(message, 0); }
void Link::tell_later(const Message& message) { send(message, 16 << 10); }

void Link::send(const Message& message, size_t most_to_keep) {
    const uint64_t size = message.encoded().size();
    Lock lock(sending_);
    unsent_.append(reinterpret_cast<const char*>(&size), sizeof size).append(message.encoded());
    if (unsent_.size() <= most_to_keep) return;
    if (is_open_ && !send_all(unsent_.data(), unsent_.size())) is_open_ = false;
    unsent_.clear();
}

std::vector<uint64_t> Link::ask(const Message& message) {
    tell(message);
    uint64_t count = 0;
    if (is_open_ && receive_all(&count, sizeof count)) {
        std::vector<uint64_t> words(count);
        if (receive_all(words.data(), count * sizeof(uint64_t))) return words;
    }
    is_open_ = false;
    return {};
}

uint8_t* Link::shared(uint64_t offset, uint64_t size) const {
    return shared_ && offset <= shared_size_ && size <= shared_size_ - offset ? shared_ + offset : nullptr;
}

bool Link::send_all(const void* content, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t sent = ::send(socket_, static_cast<const char*>(content) + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) return false;
        done += std::max<ssize_t>(sent, 0);
    }
    return true;
}

bool Link::receive_all(void* content, size_t size) {
    for (size_t done = 0; done < size;) {
        iovec rest{static_cast<char*>(content) + done, size - done};
        alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
        msghdr message{};
        message.msg_iov = &rest;
        message.msg_iovlen = 1;
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        const ssize_t received = recvmsg(socket_, &message, MSG_CMSG_CLOEXEC);
        if (received < 0 && errno == EINTR) continue;
        if (received <= 0) return false;
        if (const cmsghdr* attached = CMSG_FIRSTHDR(&message); attached && attached->cmsg_type == SCM_RIGHTS) {
            int file;
            std::memcpy(&file, CMSG_DATA(attached), sizeof file);
            map_shared(file);
        }
        done += received;
    }
    return true;
}

void Link::map_shared(int file) {
    struct stat status;
    if (!shared_ && fstat(file, &status) == 0) {
        void* mapping = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (mapping != MAP_FAILED) {
            shared_ = static_cast<uint8_t*>(mapping);
            shared_size_ = status.st_size;
        }
    }
    close(file);
}
