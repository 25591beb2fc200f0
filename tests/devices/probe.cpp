// A library to preload into the driver's process. From inside lavapipe, it tries what the variable PROBE
// lists, one attempt to a line, and writes each result to the file that PROBE_FILE names: "ok", or the errno's name.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

int reach_loopback(int type, const char* port) {
    sockaddr_in address{AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {}};
    int own = socket(AF_INET, type, 0);
    return own < 0 ? own : connect(own, reinterpret_cast<sockaddr*>(&address), sizeof address);
}

int reach_unix(int type, const char* path) {
    sockaddr_un address{AF_UNIX, {}};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    auto* target = reinterpret_cast<sockaddr*>(&address);
    int own = socket(AF_UNIX, type, 0);
    if (own < 0) return own;
    return type == SOCK_DGRAM ? sendto(own, "", 1, 0, target, sizeof address) : connect(own, target, sizeof address);
}

int attempt(const char* verb, const char* object) {
    auto is = [&](const char* name) { return !strcmp(verb, name); };
    if (is("read")) return open(object, O_RDONLY);
    if (is("write")) return open(object, O_WRONLY | O_CREAT, 0600);
    if (is("chmod")) return chmod(object, 0600);
    if (is("load")) return dlopen(object, RTLD_NOW) ? 0 : -1;
    if (is("tcp")) return reach_loopback(SOCK_STREAM, object);
    if (is("udp")) return reach_loopback(SOCK_DGRAM, object);
    if (is("unix")) return reach_unix(SOCK_STREAM, object);
    if (is("datagram")) return reach_unix(SOCK_DGRAM, object);
    errno = EINVAL;
    return -1;
}

void* wait_forever(void*) {
    for (;;) pause();
}

__attribute__((constructor)) void start_thread() {
    pthread_t thread;
    if (getenv("PROBE_THREAD")) pthread_create(&thread, nullptr, wait_forever, nullptr);
}

void attempt_all() {
    FILE* results = fopen(getenv("PROBE_FILE"), "w");
    char* rest = strdup(getenv("PROBE"));
    while (char* object = strsep(&rest, "\n")) {
        const char* verb = strsep(&object, " ");
        fprintf(results, "%s\n", attempt(verb, object) < 0 ? strerrorname_np(errno) : "ok");
    }
    fclose(results);
}

}  // namespace

// Lavapipe asks for this variable when its device is enumerated, just before it starts the threads that run shaders.
extern "C" char* getenv(const char* name) {
    if (!strcmp(name, "LP_NUM_THREADS") && getenv("PROBE")) attempt_all();
    return secure_getenv(name);
}
