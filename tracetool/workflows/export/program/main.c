/* ---- The program ---- */

static _Noreturn void run(const struct dispatch *d, long device) {
    struct context c = {0};
    open_physical_device(&c, device);
    check_limits(&c, d);
    check_views(&c, d);
    create_device(&c, d);
    enum outcome outcome = judge(d, c.vendor, execute(&c, d));
    finish(outcome, outcome == PASSED ? "  right" : outcome == FAILED ? "  mismatch" : "  inconclusive");
}

static enum outcome run_in_child(const struct dispatch *d, long device, long timeout) {
    pid_t child = fork();
    if (!child) {
        is_child = true;
        alarm((unsigned)timeout);
        run(d, device);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0) REFUSE("no child process could be started");
    if (WIFEXITED(status) && WEXITSTATUS(status) >= PASSED && WEXITSTATUS(status) <= MISUSED)
        return (enum outcome)WEXITSTATUS(status);
    if (WIFEXITED(status)) {
        printf("  crash: the driver ended the process with status %d\n", WEXITSTATUS(status));
    } else if (WTERMSIG(status) == SIGKILL || WTERMSIG(status) == SIGTERM) {
        puts("  inconclusive: the process was killed from outside");
        return UNDECIDED;
    } else if (WTERMSIG(status) == SIGALRM) {
        printf("  timeout: no result in %ld s\n", timeout);
    } else {
        printf("  crash: %s\n", strsignal(WTERMSIG(status)));
    }
    return FAILED;
}

static _Noreturn void usage(void) {
    finish(MISUSED, "usage: reproduce [--device INDEX] [--dispatch INDEX] [--timeout SECONDS] [--no-fork]");
}

static long number(const char *text) {
    char *end;
    long value = text ? strtol(text, &end, 10) : -1;
    if (value < 0 || value > INT32_MAX || end == text || *end) usage();
    return value;
}

/* The data lies beside the program. */
static void enter_folder_of(char *program) {
    char *slash = strrchr(program, '/');
    if (!slash) return;
    slash[1] = '\0';
    if (chdir(program)) finish(MISUSED, "cannot enter %s", program);
}

int main(int argc, char **argv) {
    long device = -1, timeout = 60, first = 0, end = COUNT(dispatches);
    bool forks = true;
    for (int n = 1; n < argc; n++) {
        if (!strcmp(argv[n], "--device")) device = number(argv[++n]);
        else if (!strcmp(argv[n], "--dispatch")) first = number(argv[++n]), end = first + 1;
        else if (!strcmp(argv[n], "--timeout")) timeout = number(argv[++n]);
        else if (!strcmp(argv[n], "--no-fork")) forks = false;
        else usage();
    }
    if (end > (long)COUNT(dispatches)) finish(MISUSED, "the last dispatch is %zu", COUNT(dispatches) - 1);
    if (!forks && end - first > 1) finish(MISUSED, "--no-fork runs one dispatch; choose it with --dispatch");
    setvbuf(stdout, NULL, _IOLBF, 0);
    enter_folder_of(argv[0]);

    enum outcome worst = PASSED;
    for (const struct dispatch *d = dispatches + first; d < dispatches + end && worst != MISUSED; d++) {
        puts(d->name);
        if (!forks) run(d, device);
        enum outcome outcome = run_in_child(d, device, timeout);
        if (outcome > worst) worst = outcome;
    }
    return exit_status(worst);
}
