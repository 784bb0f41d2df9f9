/*
 * The files of certificates that the command trusts. They lie in a directory that an ordinary
 * allow_read rule shows, and are empty until the CA exists. A lease (see fcntl(2)) makes open(2)
 * wait until then, so nobody reads them too early.
 */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "netbridge/netbridge.h"
#include "netbridge/tls/tls.h"

#define DIRECTORY_PREFIX "nsbox-ca-"

enum { MAX_PEM_SIZE = 16 << 20 };

static const char *const trust_files[] = {
    [TRUST_BUNDLE] = "bundle.pem", [TRUST_EXTRA] = "extra.pem"};

/* Node adds its file to the roots that it has built in. For the others, a file replaces theirs. */
static const char extra_variable[] = "NODE_EXTRA_CA_CERTS";
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE", "CURL_CA_BUNDLE",    "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT",      "NIX_SSL_CERT_FILE"};

/* Where Debian, Fedora, openSUSE and Alpine keep the roots that the host trusts. */
static const char *const system_bundles[] = {"/etc/ssl/certs/ca-certificates.crt",
                                             "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                                             "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

/* By default no other sandbox can write in the first. */
static const char *const scratch_directories[] = {"/dev/shm", "/tmp"};

/* ---- The roots of the host and of the caller ---- */

/* Only certificates are copied: the file may be hidden from the command, and may hold a key. */
static void add_certificates(struct text *pem, int directory, const char *path)
{
    static const char begin[] = "-----BEGIN CERTIFICATE-----", end[] = "-----END CERTIFICATE-----";
    struct text file = {0};
    SCOPED_FD fd =
        path ? openat(directory, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    const char *at = fd >= 0 && read_all(fd, &file, MAX_PEM_SIZE) == 0 ? file.bytes : NULL;
    for (const char *stop; at && (at = strstr(at, begin)); at = stop) {
        stop = strchr(at + strlen(begin), '-');
        if (stop && starts_with(stop, end)) {
            text_add_bytes(pem, at, (size_t)(stop - at) + strlen(end));
            text_add(pem, "\n");
        }
    }
    text_free(&file);
}

bool is_system_certificates(const char *directory)
{
    return strcmp(directory, "/etc/ssl/certs") == 0 ||
           strcmp(directory, "/usr/lib/ssl/certs") == 0 ||
           strcmp(directory, "/etc/pki/tls/certs") == 0;
}

bool is_hashed_certificate(const char *name)
{
    return strspn(name, "0123456789abcdef") == 8 && name[8] == '.';
}

static void add_hashed_directory(struct text *pem, const char *path)
{
    DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (is_hashed_certificate(entry->d_name))
            add_certificates(pem, dirfd(directory), entry->d_name);
    if (directory)
        closedir(directory);
}

/* Returns its descriptor and gives its path, or returns -1. */
static int open_system_bundle(const char **path)
{
    int fd = -1;
    for (size_t i = 0; i < COUNT_OF(system_bundles) && fd < 0; i++)
        fd = open(*path = system_bundles[i], O_RDONLY | O_CLOEXEC);
    return fd;
}

/* The resolver keeps these read-only in every run. */
static void read_callers_roots(struct text *pem, const char *system, struct arena *arena)
{
    const char *file = getenv("SSL_CERT_FILE"), *list = getenv("SSL_CERT_DIR");
    if (file && strcmp(file, system) != 0)
        add_certificates(pem, AT_FDCWD, file);
    for (char *rest = arena_copy(arena, list ? list : ""), *path; (path = strsep(&rest, ":"));)
        if (!is_system_certificates(path))
            add_hashed_directory(pem, path);
}

/* A tool's own roots stay good for the hosts that are not inspected. */
static void add_roots_of_tools(struct text *pem, const char *system)
{
    for (size_t i = 1; i < COUNT_OF(bundle_variables); i++) {
        const char *path = getenv(bundle_variables[i]);
        bool is_new = path && strcmp(path, system) != 0;
        for (size_t j = 0; j < i && is_new; j++) {
            const char *earlier = getenv(bundle_variables[j]);
            is_new = !earlier || strcmp(path, earlier) != 0;
        }
        if (is_new)
            add_certificates(pem, AT_FDCWD, path);
    }
}

/* ---- The files ---- */

/* The files are made after the lock is taken, so a directory without them may be in use. */
static void remove_trust_files(int parent, const char *name, int directory)
{
    if (unlinkat(directory, trust_files[TRUST_BUNDLE], 0) < 0)
        return;
    (void)unlinkat(directory, trust_files[TRUST_EXTRA], 0);
    (void)unlinkat(parent, name, AT_REMOVEDIR);
}

/* A run that was killed has left its directory, but not its lock. */
static void remove_stale_directories(const char *path)
{
    DIR *parent = opendir(path);
    for (const struct dirent *entry; parent && (entry = readdir(parent));) {
        if (!starts_with(entry->d_name, DIRECTORY_PREFIX))
            continue;
        struct stat status;
        SCOPED_FD fd = openat(dirfd(parent), entry->d_name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0 && fstat(fd, &status) == 0 && status.st_uid == geteuid() &&
            faccessat(fd, trust_files[TRUST_BUNDLE], F_OK, 0) == 0 &&
            flock(fd, LOCK_EX | LOCK_NB) == 0)
            remove_trust_files(dirfd(parent), entry->d_name, fd);
    }
    if (parent)
        closedir(parent);
}

static int create_files(struct trust *trust, struct arena *arena, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(scratch_directories) && !trust->path; i++) {
        remove_stale_directories(scratch_directories[i]);
        trust->path =
            mkdtemp(arena_printf(arena, "%s/" DIRECTORY_PREFIX "XXXXXX", scratch_directories[i]));
    }
    if (!trust->path)
        return fail_errno(error, "cannot make a directory for the CA in /dev/shm or /tmp");
    trust->directory = open(trust->path, O_DIRECTORY | O_CLOEXEC);
    if (trust->directory < 0 || flock(trust->directory, LOCK_SH) < 0)
        return fail_errno(error, "cannot lock %s", trust->path);
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++) {
        trust->files[i].fd =
            openat(trust->directory, trust_files[i], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
        if (trust->files[i].fd < 0)
            return fail_errno(error, "cannot create %s/%s", trust->path, trust_files[i]);
    }
    return 0;
}

static void add_path_rule(path_rules *rules, const char *path)
{
    ARRAY_PUSH(rules,
               (struct path_rule){.path = path, .origin = "the trust files of " TLS_PROGRAM});
}

/* The policy's own set_env comes later in the list, and so still wins. */
static void show_trust_files(struct policy *policy, const char *path)
{
    string_array set_env = {0};
    for (size_t i = 0; i < COUNT_OF(bundle_variables); i++)
        ARRAY_PUSH(&set_env, arena_printf(&policy->arena, "%s=%s/%s", bundle_variables[i], path,
                                          trust_files[TRUST_BUNDLE]));
    ARRAY_PUSH(&set_env, arena_printf(&policy->arena, "%s=%s/%s", extra_variable, path,
                                      trust_files[TRUST_EXTRA]));
    FOR_EACH (variable, &policy->process.set_env)
        ARRAY_PUSH(&set_env, *variable);
    ARRAY_FREE(&policy->process.set_env);
    policy->process.set_env = set_env;
    add_path_rule(&policy->files.allow_read, path);
    add_path_rule(&policy->files.deny_write, path);
}

int trust_create(struct trust *trust, struct policy *policy, struct error *error)
{
    const char *system, *extra_path = getenv(extra_variable);
    struct trust_file *bundle = &trust->files[TRUST_BUNDLE], *extra = &trust->files[TRUST_EXTRA];
    trust->directory = extra->system = -1;
    bundle->system = open_system_bundle(&system);
    if (bundle->system >= 0)
        add_path_rule(&policy->files.deny_write, system);
    read_callers_roots(&bundle->others, system, &policy->arena);
    trust->callers_length = bundle->others.length;
    add_roots_of_tools(&bundle->others, system);
    if (extra_path && strcmp(extra_path, system) == 0)
        extra->system = bundle->system;
    else
        add_certificates(&extra->others, AT_FDCWD, extra_path);
    if (create_files(trust, &policy->arena, error) < 0)
        return -1;
    show_trust_files(policy, trust->path);
    return 0;
}

/*
 * The holder of a lease gets a signal when a reader waits. Unlike SIGIO, SIGURG does not kill.
 * stat(2) does not wait, so each file gets a size for the sake of `test -s`.
 */
bool trust_make_readers_wait(const struct trust *trust)
{
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        if (ftruncate(trust->files[i].fd, 1) < 0 ||
            fcntl(trust->files[i].fd, F_SETSIG, SIGURG) < 0 ||
            fcntl(trust->files[i].fd, F_SETLEASE, F_WRLCK) < 0)
            return false;
    return true;
}

static int write_content(const struct trust_file *file)
{
    if (file->system >= 0 && (sendfile(file->fd, file->system, &(off_t){0}, MAX_PEM_SIZE) < 0 ||
                              write_all(file->fd, "\n", 1) < 0))
        return -1;
    return write_all(file->fd, file->others.bytes, file->others.length);
}

int trust_publish(struct trust *trust, struct error *error)
{
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++) {
        struct trust_file *file = &trust->files[i];
        if (write_content(file) < 0)
            return fail_errno(error, "cannot write %s/%s", trust->path, trust_files[i]);
        (void)fcntl(file->fd, F_SETLEASE, F_UNLCK); /* There may be none. */
        text_free(&file->others);
    }
    return 0;
}

void trust_remove(const struct trust *trust)
{
    if (trust->directory >= 0)
        remove_trust_files(AT_FDCWD, trust->path, trust->directory);
}
