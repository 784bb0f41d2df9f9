/*
 * call NUMBER ARGUMENT... makes one system call and exits with its errno, or 0. An argument is a
 * number in decimal, @A,B,C for the address of those longs, or else a string. The 32-bit build
 * (-m32 -nostdlib -static) needs no libc.
 */
#ifdef __i386__
__asm__(".globl _start\n"
        "_start: lea 4(%esp), %eax; push %eax; push 4(%esp); call main\n"
        "mov %eax, %ebx; mov $1, %eax; int $0x80");

static int call(const long *words)
{
    long result;
    __asm__ volatile("int $0x80"
                     : "=a"(result)
                     : "a"(words[0]), "b"(words[1]), "c"(words[2]), "d"(words[3]), "S"(words[4]),
                       "D"(words[5])
                     : "memory");
    return result < 0 ? (int)-result : 0;
}
#else
#include <errno.h>
#include <unistd.h>

static int call(const long *words)
{
    long result = syscall(words[0], words[1], words[2], words[3], words[4], words[5], words[6]);
    return result < 0 ? errno : 0;
}
#endif

enum { WORDS = 7, LONGS = 8 };

static long take_number(const char **text)
{
    unsigned long number = 0;
    while (**text >= '0' && **text <= '9')
        number = number * 10 + (unsigned long)(*(*text)++ - '0');
    return (long)number;
}

static long parse(const char *text, long *longs)
{
    if (*text != '@')
        return *text >= '0' && *text <= '9' ? take_number(&text) : (long)text;
    for (int i = 0; i < LONGS && *text++; i++)
        longs[i] = take_number(&text);
    return (long)longs;
}

int main(int argc, char **argv)
{
    static long words[WORDS], longs[WORDS][LONGS];
    for (int i = 0; i < WORDS && i + 1 < argc; i++)
        words[i] = parse(argv[i + 1], longs[i]);
    return call(words);
}
