/* The table of bubblewrap's options, which drives the parser and --help. */
#pragma once

#include "launcher/bwrap/request.h"

/* One option as it was given. */
struct use {
    struct request *request;
    const struct bwrap_option *option;
    char *const *values;
    struct error *error;
};

struct bwrap_option {
    const char *name;
    const char *values; /* a word for each */
    int (*apply)(const struct use *use);
    unsigned detail; /* for `apply`: flags, or the offset of a field in the request */
    const char *help;
};

const struct bwrap_option *bwrap_option_find(const char *name);
size_t bwrap_option_value_count(const struct bwrap_option *option);
void bwrap_help(struct text *text);

/* A number from 0 to `limit`, spelt as strtol takes it, or -1. */
int bwrap_number(const char *word, int base, int limit);
/* The first value as a descriptor, or -1 and an error. */
int use_descriptor(const struct use *use);

/* In request.c. */
int apply_args(const struct use *use);

/* In steps.c: the options that build the file tree. */
int apply_perms(const struct use *use);
int apply_size(const struct use *use);
int apply_bind(const struct use *use);
int apply_bind_fd(const struct use *use);
int apply_remount(const struct use *use);
int apply_overlay_source(const struct use *use);
int apply_overlay(const struct use *use);
int apply_file_system(const struct use *use);
int apply_proc(const struct use *use);
int apply_dev(const struct use *use);
int apply_tmpfs(const struct use *use);
int apply_dir(const struct use *use);
int apply_file(const struct use *use);
int apply_bind_data(const struct use *use);
int apply_symlink(const struct use *use);
int apply_chmod(const struct use *use);
