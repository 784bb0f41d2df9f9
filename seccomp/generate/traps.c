/*
 * The filters that send calls to the broker, built from the table in seccomp/file_calls.c. The back
 * end with no namespaces has a filter of its own, so that the other never pays for loading its
 * rules.
 */
#include <err.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

#include "seccomp/file_calls.h"
#include "seccomp/generate/rules.h"

enum { MAX_RULES = 256, FIOSETOWN_REQUEST = 0x8901, SIOCSPGRP_REQUEST = 0x8902 };

#define FILE_SYSTEM_REQUESTS(type)                            \
    {                                                         \
        "ioctl", TRAP(TRAP_ATTRIBUTES), IF_REQUEST_TYPE(type) \
    }

static const struct rule common_rules[] = {
    {"landlock_create_ruleset", TRAP(TRAP_LANDLOCK), ALWAYS},
    {"landlock_restrict_self", TRAP(TRAP_LANDLOCK), ALWAYS},
    /* If the broker died, a listener of the command's own could let every trapped call through. */
    {"seccomp", SCMP_ACT_ERRNO(EBUSY), IF_ANY_BIT(1, SECCOMP_FILTER_FLAG_NEW_LISTENER)},
};

static const struct rule landlock_rules[] = {
    FILE_SYSTEM_REQUESTS('f'),  /* inode flags, fscrypt, fs-verity and ext4 */
    FILE_SYSTEM_REQUESTS('v'),  /* the inode's generation */
    FILE_SYSTEM_REQUESTS('X'),  /* fsxattr and XFS */
    FILE_SYSTEM_REQUESTS('r'),  /* FAT */
    FILE_SYSTEM_REQUESTS('n'),  /* NILFS */
    FILE_SYSTEM_REQUESTS('o'),  /* OCFS2 */
    FILE_SYSTEM_REQUESTS(0x83), /* ZFS */
    FILE_SYSTEM_REQUESTS(0x94), /* btrfs */
    FILE_SYSTEM_REQUESTS(0x97), /* Ceph */
    FILE_SYSTEM_REQUESTS(0xcf), /* CIFS */
    FILE_SYSTEM_REQUESTS(0xf5), /* F2FS */

    {"ioctl", TRAP(TRAP_NEIGHBOURS), IF_IS(1, TIOCSPGRP)},

    /* These keep the process that gets SIGIO in memory, and a pidfd could be swapped. */
    {"fcntl", TRAP(TRAP_UNCHECKED_SIGNALS), IF_IS(1, F_SETOWN_EX)},
    {"fcntl64", TRAP(TRAP_UNCHECKED_SIGNALS), IF_IS(1, F_SETOWN_EX)},
    {"ioctl", TRAP(TRAP_UNCHECKED_SIGNALS), IF_MASKED(1, 0xffff, FIOSETOWN_REQUEST)},
    {"ioctl", TRAP(TRAP_UNCHECKED_SIGNALS), IF_MASKED(1, 0xffff, SIOCSPGRP_REQUEST)},
    {"pidfd_send_signal", TRAP(TRAP_UNCHECKED_SIGNALS), ALWAYS},

    /* The broker could not read a process that is not dumpable, so that call only seems to work. */
    {"prctl", SCMP_ACT_ERRNO(0), IF_IS(0, PR_SET_DUMPABLE)},
    /* Its arguments are in memory, so the broker refuses it. */
    {"socketcall", TRAP(TRAP_SOCKETS), ALWAYS},
};

/* These make a name with no check by Landlock. */
static const struct rule subvolume_rules[] = {
    {"ioctl", TRAP(TRAP_LANDLOCK), IF_REQUEST(0x94, 14)}, /* BTRFS_IOC_SUBVOL_CREATE */
    {"ioctl", TRAP(TRAP_LANDLOCK), IF_REQUEST(0x94, 24)}, /* BTRFS_IOC_SUBVOL_CREATE_V2 */
};

struct builder {
    struct rule rules[MAX_RULES];
    size_t count;
    const struct target *target;
    bool is_for_landlock;
};

static void add(struct builder *builder, const char *call, enum trap trap,
                struct condition condition)
{
    if (builder->count == MAX_RULES)
        errx(1, "there are too many trapped calls");
    builder->rules[builder->count++] = (struct rule){call, TRAP(trap), condition};
}

#define ADD(trap, ...) add(builder, call->name, trap, (struct condition)__VA_ARGS__)

/*
 * O_PATH and O_DIRECTORY give no access to a file's content, so such an open is no read. The libcs'
 * shm_open(3) passes O_NOFOLLOW, as tar and grep do, but those two add O_NOCTTY.
 */
static void add_open(struct builder *builder, const struct file_call *call)
{
    const uint32_t directory = builder->target->o_directory, no_follow = 2 * directory;
    const uint32_t no_read = OPEN_WRITE_FLAGS | O_PATH | directory;
    const unsigned flags = call->flags - 1U;
    ADD(TRAP_WRITES, IF_ANY_BIT(flags, OPEN_WRITE_FLAGS));
    if (!builder->is_for_landlock) {
        ADD(TRAP_READS, IF_MASKED(flags, no_read, 0));
        return;
    }
    ADD(TRAP_LISTING, IF_MASKED(flags, no_read, directory));
    ADD(TRAP_READS, IF_MASKED(flags, no_read | no_follow, 0));
    ADD(TRAP_READS, IF_MASKED(flags, no_read | no_follow | O_NOCTTY, no_follow | O_NOCTTY));
    ADD(TRAP_WRITES, IF_MASKED(flags, no_read | no_follow | O_NOCTTY, no_follow));
}

static void add_attributes(struct builder *builder, const struct file_call *call)
{
    if (builder->is_for_landlock ? call->attribute == ATTRIBUTE_IOCTL : !call->target.path)
        return;
    if (call->path_is_optional && !builder->is_for_landlock)
        ADD(TRAP_ATTRIBUTES, UNLESS_IN(call->target.path - 1U, MEMBER(0)));
    else
        ADD(TRAP_ATTRIBUTES, ALWAYS);
}

static void add_socket_call(struct builder *builder, const struct file_call *call)
{
    if (call->kind == CALL_SET_OPTION) {
        ADD(TRAP_SOCKETS, IF_IS(call->value - 1U, SO_REUSEPORT));
        ADD(TRAP_SOCKETS, IF_IS(call->value - 1U, TCP_FASTOPEN_CONNECT));
    } else if (call->kind == CALL_SEND) {
        ADD(TRAP_SOCKETS, IF_ANY_BIT(call->flags - 1U, MSG_FASTOPEN));
    } else {
        ADD(TRAP_SOCKETS, ALWAYS);
    }
}

static void add_call(struct builder *builder, const struct file_call *call)
{
    static const enum trap traps[CALL_KIND_COUNT] = {
        [CALL_OPEN_HOW] = TRAP_OPENAT2, [CALL_BIND] = TRAP_BIND,
        [CALL_EXECUTE] = TRAP_READS,    [CALL_KILL] = TRAP_SIGNALS,
        [CALL_SIGNAL] = TRAP_SIGNALS,   [CALL_PRIORITY] = TRAP_NEIGHBOURS,
        [CALL_IPC] = TRAP_NEIGHBOURS,
    };
    const uint32_t ip_lengths =
        MEMBER(sizeof(struct sockaddr_in)) | MEMBER(sizeof(struct sockaddr_in6));
    if (builder->is_for_landlock ? call->kind == CALL_NAMESPACE : call->kind >= CALL_LISTEN)
        return;
    if (builder->is_for_landlock && is_socket_call(call->kind))
        add_socket_call(builder, call);
    else if (call->kind == CALL_OPEN && call->flags)
        add_open(builder, call);
    else if (call->kind == CALL_ATTRIBUTES)
        add_attributes(builder, call);
    else if (call->kind == CALL_SOCKET)
        ADD(TRAP_UNIX_SOCKET, IF_IS(0, AF_UNIX));
    else if (call->kind == CALL_CONNECT)
        ADD(TRAP_UNIX_CONNECT, UNLESS_IN(2, ip_lengths));
    else if (call->kind == CALL_NAMESPACE)
        ADD(TRAP_USER_NAMESPACE, IF_ANY_BIT(0, CLONE_NEWUSER));
    else if (call->kind == CALL_SET_OWNER)
        ADD(TRAP_SIGNALS, IF_IS(1, F_SETOWN));
    else if (call->kind == CALL_ON_PROCESS || call->kind == CALL_JOIN_GROUP)
        ADD(TRAP_NEIGHBOURS, UNLESS_IN(call->value - 1U, MEMBER(0)));
    else
        ADD(traps[call->kind] ? traps[call->kind] : TRAP_WRITES, ALWAYS);
}

void compile_traps(struct program *program, bool is_for_landlock, const struct target *target)
{
    struct builder builder = {.target = target, .is_for_landlock = is_for_landlock};
    for (size_t i = 0; i < COUNT_OF(common_rules); i++)
        builder.rules[builder.count++] = common_rules[i];
    for (size_t i = 0; is_for_landlock && i < COUNT_OF(landlock_rules); i++)
        builder.rules[builder.count++] = landlock_rules[i];
    for (size_t i = 0; !is_for_landlock && i < COUNT_OF(subvolume_rules); i++)
        builder.rules[builder.count++] = subvolume_rules[i];
    for (size_t i = 0; i < file_call_count; i++)
        add_call(&builder, &file_calls[i]);
    compile(program, &(struct table){builder.rules, builder.count, .otherwise = ALLOW}, target);
}
