/*
 * Runs the same random file calls in two sandboxes, and compares the traces. In the first, the
 * kernel makes each call itself, and nsbox only keeps stray paths from harming the host. In the
 * second, the broker makes them.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/differential/differential.h"

#define USAGE "usage: differential FIRST_SEED SEQUENCES NSBOX [FLAG...]"

struct side {
    char directory[32];
    pid_t pid;
    FILE *trace;
    char *line;
    size_t capacity;
};

static unsigned number_of(const char *text)
{
    unsigned long long number;
    if (!parse_number(text, strlen(text), INT_MAX, &number))
        errx(2, USAGE);
    return (unsigned)number;
}

/* Some policies switch openat2(2) off. The first line tells the other side to leave it out too. */
static int print_traces(unsigned first, unsigned count, const char *openat2)
{
    bool has_openat2 = strcmp(openat2, "no\n") != 0 && syscall(SYS_openat2, -1, "", NULL, 0) < 0 &&
                       errno != ENOSYS;
    puts(has_openat2 ? "yes" : "no");
    for (unsigned seed = first; seed < first + count; seed++)
        run_sequence(seed, has_openat2);
    return 0;
}

/* Each side's directory has a file named "secret", which a flag can hide. */
static void start(struct side *side, char **argv, char **flags, char *openat2)
{
    char nsbox[PATH_MAX], self[PATH_MAX];
    int ends[2];
    *side = (struct side){.directory = "/var/tmp/nsbox-diff-XXXXXX"};
    if (!realpath(argv[3], nsbox) || !realpath("/proc/self/exe", self) ||
        !mkdtemp(side->directory) || pipe2(ends, O_CLOEXEC) < 0 || (side->pid = fork()) < 0)
        err(2, "cannot start %s", argv[3]);
    if (side->pid) {
        close(ends[1]);
        side->trace = fdopen(ends[0], "r");
        return;
    }
    ARRAY(char *) words = {0};
    char *command[] = {"--allow-write=.",
                       "--unix-sockets=auto",
                       "--",
                       self,
                       "--trace",
                       argv[1],
                       argv[2],
                       openat2,
                       NULL};
    ARRAY_PUSH(&words, nsbox);
    while (*flags)
        ARRAY_PUSH(&words, *flags++);
    for (size_t i = 0; i < COUNT_OF(command); i++)
        ARRAY_PUSH(&words, command[i]);
    if (chdir(side->directory) == 0 && mknod("secret", S_IFREG | 0600, 0) == 0 &&
        dup2(ends[1], STDOUT_FILENO) >= 0)
        execv(nsbox, words.items);
    err(2, "cannot run %s", nsbox);
}

/* Returns false at the end of a sequence. */
static bool read_line(struct side *side)
{
    if (getline(&side->line, &side->capacity, side->trace) < 0)
        errx(2, "the trace of the sandbox in %s ends early", side->directory);
    return strcmp(side->line, END_OF_SEQUENCE) != 0;
}

/*
 * With no namespaces, the broker refuses by itself what a mount or procfs would, and its errno may
 * differ. It also changes no attribute of a magic link in /proc.
 */
static bool fail_alike(const char *kernel, const char *broker)
{
    const char *result = strstr(broker, " = -1 ");
    if (!result || strncmp(kernel, broker, (size_t)(result - broker)) != 0)
        return false;
    bool is_in_proc = strstr(broker, "'/proc/") || strstr(broker, "'/dev/fd/");
    return strstr(kernel, " = -1 ") || (is_in_proc && strstr(result, strerror(EROFS)));
}

/* Only the first difference is printed, since the rest may follow from it. */
static bool sequences_agree(unsigned seed, struct side *kernel, struct side *broker,
                            bool is_lenient)
{
    bool kernel_has_more, broker_has_more, agree;
    do {
        kernel_has_more = read_line(kernel);
        broker_has_more = read_line(broker);
        agree = strcmp(kernel->line, broker->line) == 0 ||
                (is_lenient && fail_alike(kernel->line, broker->line));
    } while (agree && kernel_has_more);
    if (!agree)
        printf("seed %u\n  kernel: %s  broker: %s", seed, kernel->line, broker->line);
    while (kernel_has_more)
        kernel_has_more = read_line(kernel);
    while (broker_has_more)
        broker_has_more = read_line(broker);
    return agree;
}

static void finish(struct side *side)
{
    if (process_wait(side->pid) != 0 || chdir(side->directory) < 0 || unlink("secret") < 0 ||
        rmdir(side->directory) < 0)
        errx(2, "the sandbox in %s did not end cleanly", side->directory);
    (void)fclose(side->trace);
    free(side->line);
}

int main(int argc, char **argv)
{
    if (argc == 5 && strcmp(argv[1], "--trace") == 0)
        return print_traces(number_of(argv[2]), number_of(argv[3]), argv[4]);
    if (argc < 4)
        errx(2, USAGE);
    struct side kernel, broker;
    unsigned first = number_of(argv[1]), count = number_of(argv[2]), differences = 0;
    bool is_lenient = strcmp(argv[argc - 1], "--namespaces=no") == 0;
    start(&broker, argv, argv + 4, "yes\n");
    read_line(&broker);
    start(&kernel, argv, (char *[]){"--broker=no", NULL}, broker.line);
    read_line(&kernel);
    for (unsigned seed = first; seed < first + count; seed++)
        differences += !sequences_agree(seed, &kernel, &broker, is_lenient);
    finish(&kernel);
    finish(&broker);
    printf("%lu calls, %u sequences differ\n", (unsigned long)count * CALLS_PER_SEQUENCE,
           differences);
    return differences != 0;
}
