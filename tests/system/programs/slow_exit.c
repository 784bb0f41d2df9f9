/* Says "ready" and exits on SIGCONT. Its many mappings make the exit itself take a while. */
#include <err.h>
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void)
{
    for (int i = 0; i < 2000; i++)
        if (mmap(NULL, 1, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
            err(1, "mmap");
    sigset_t resumed;
    sigemptyset(&resumed);
    sigaddset(&resumed, SIGCONT);
    sigprocmask(SIG_BLOCK, &resumed, NULL);
    if (write(STDOUT_FILENO, "<ready>\n", 8) < 0)
        err(1, "write");
    while (sigwaitinfo(&resumed, NULL) < 0)
        if (errno != EINTR)
            err(1, "sigwaitinfo");
    _exit(0);
}
