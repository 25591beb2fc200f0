// The connection to the collector. tracetool/capture/protocol.py describes what travels over it.
#pragma once
#include <string>
#include <string_view>

#include "support.h"
#include "system.h"

// The kinds of object that a trace numbers, as in tracetool/capture/timeline.py.
enum class Kind : uint8_t { ALLOCATION, RESOURCE, QUEUE, SEMAPHORE, FENCE, EVENT, QUERY_POOL };

// Writes MessagePack.
class Message {
public:
    Message() = default;
    Message(std::string_view kind, size_t fields);

    Message& list(size_t length);
    Message& map(size_t pairs);  // at most 15
    Message& number(uint64_t value);
    Message& flag(bool value);
    Message& bytes(std::string_view content);
    Message& text(std::string_view ascii);
    // The collector replaces this by the object's number in the trace.
    Message& object(Kind kind, uint64_t key);
    Message& nothing();
    Message& append(const Message& part);

    const std::string& encoded() const { return encoded_; }

private:
    Message& header(uint8_t code, uint64_t value, int width);

    std::string encoded_;
};

// Without a collector, or once it has gone, nothing is sent and every answer is empty.
class Link {
public:
    ~Link();

    bool is_open() const { return channel_.is_open(); }
    void tell(const Message& message);
    // Saves a system call: the message goes in front of the next one.
    void tell_later(const Message& message);
    // The caller holds `asking`.
    std::vector<uint64_t> ask(const Message& message);
    // Memory that the collector shares with the layer; null if the range lies outside it. The caller holds `asking`.
    uint8_t* shared(uint64_t offset, uint64_t size) const;

    std::mutex asking;

private:
    void send(const Message& message, size_t most_to_keep);

    Channel channel_;
    std::mutex sending_;
    std::string unsent_;
};
