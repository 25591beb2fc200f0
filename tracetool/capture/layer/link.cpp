#include "link.h"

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

Link::~Link() { channel_.send(unsent_.data(), unsent_.size()); }

void Link::tell(const Message& message) { send(message, 0); }
void Link::tell_later(const Message& message) { send(message, 16 << 10); }

void Link::send(const Message& message, size_t most_to_keep) {
    const uint64_t size = message.encoded().size();
    Lock lock(sending_);
    unsent_.append(reinterpret_cast<const char*>(&size), sizeof size).append(message.encoded());
    if (unsent_.size() <= most_to_keep) return;
    channel_.send(unsent_.data(), unsent_.size());
    unsent_.clear();
}

std::vector<uint64_t> Link::ask(const Message& message) {
    tell(message);
    uint64_t count = 0;
    if (!channel_.receive(&count, sizeof count)) return {};
    std::vector<uint64_t> words(count);
    return channel_.receive(words.data(), count * sizeof(uint64_t)) ? words : std::vector<uint64_t>();
}

uint8_t* Link::shared(uint64_t offset, uint64_t size) const {
    const size_t whole = channel_.shared_size();
    return channel_.shared() && offset <= whole && size <= whole - offset ? channel_.shared() + offset : nullptr;
}
