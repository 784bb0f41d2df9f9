/* Says "ready", then the name of each signal and each line that it gets, until its input ends. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

static void tell_of_signal(int fd)
{
    struct signalfd_siginfo got;
    struct winsize size;
    if (read(fd, &got, sizeof got) < 0)
        return;
    if (got.ssi_signo == SIGWINCH && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        dprintf(STDOUT_FILENO, "<WINCH %dx%d>\n", size.ws_row, size.ws_col);
    else
        dprintf(STDOUT_FILENO, "<%s>\n", sigabbrev_np((int)got.ssi_signo));
}

int main(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        sigaddset(&set, numbers[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);

    struct pollfd waits[] = {{signalfd(-1, &set, 0), POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    dprintf(STDOUT_FILENO, "<ready>\n");
    while (poll(waits, 2, -1) > 0) {
        char line[100] = "";
        if (waits[0].revents)
            tell_of_signal(waits[0].fd);
        else if (read(STDIN_FILENO, line, sizeof line - 1) > 0)
            dprintf(STDOUT_FILENO, "<%.*s>\n", (int)strcspn(line, "\n"), line);
        else
            return 0;
    }
    return 1;
}
