/*
 * generate-filters TRIPLET prints a C header. It holds every machine's filters, so that the tests
 * can run them all; FOR_TARGET(name) picks the one for TRIPLET, and the compiler drops the rest.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "seccomp/file_calls.h"
#include "seccomp/generate/rules.h"

enum { API_WITH_NOTIFY = 5 };

static const struct target targets[] = {
    {"x86_64", {SCMP_ARCH_X86_64, SCMP_ARCH_X86}, 2, 0200000},
    {"aarch64", {SCMP_ARCH_AARCH64}, 1, 040000},
};

static const struct target *find_target(const char *triplet)
{
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (strncmp(triplet, targets[i].machine, strlen(targets[i].machine)) == 0)
            return &targets[i];
    errx(1, "there are no filters for %s; nsbox runs on x86_64 and aarch64", triplet);
}

static void print_code(const struct program *program)
{
    for (const struct sock_filter *at = program->code; at < program->code + program->length; at++)
        printf("    {0x%02x, %u, %u, 0x%x},\n", at->code, at->jt, at->jf, at->k);
}

static void print_program(const char *name, const struct program *program,
                          const struct target *target)
{
    printf("static const struct sock_filter %s_%s[] = {\n", target->machine, name);
    print_code(program);
    printf("};\n");
}

static void print_filter(const char *name, const struct table *table, const struct target *target)
{
    struct program program;
    compile(&program, table, target);
    print_program(name, &program, target);
}

static void print_exemptions(const struct table *table, const struct target *target)
{
    printf("static const struct exemption %s_exemptions[] = {\n", target->machine);
    for (size_t i = 0; i < table->optional_count; i++) {
        struct program program;
        compile_exemption(&program, table->optional_calls[i], target);
        printf("{\"%s\", %zu, {\n", table->optional_calls[i], program.length);
        print_code(&program);
        printf("%s}},\n", program.length ? "" : "{0}");
    }
    printf("};\n");
}

/* Prints the calls that the sandbox's rules name, each between spaces. */
static void print_fixed_calls(void)
{
    const struct table *tables[] = {&sockets_table, &namespaces_table, &shared_group_table};
    printf("#define FIXED_CALLS \" ");
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (size_t j = 0; j < tables[i]->count; j++)
            printf("%s ", tables[i]->rules[j].call);
    printf("\"\n");
}

static void print_brokers_filters(const struct target *target)
{
    struct program program;
    compile_traps(&program, false, target);
    print_program("traps", &program, target);
    compile_traps(&program, true, target);
    print_program("landlock_traps", &program, target);
    compile_allow_list(&program, known_calls, &namespaces_table, target);
    print_program("known_calls", &program, target);
}

/* A row for each ABI, in the order of file_calls. */
static void print_file_call_numbers(const struct target *target)
{
    printf("static const short %s_file_call_numbers[][%zu] = {\n", target->machine,
           file_call_count);
    for (size_t abi = 0; abi < target->abi_count; abi++) {
        printf("    {");
        for (size_t i = 0; i < file_call_count; i++)
            printf("%d, ", call_number(file_calls[i].name, target->abis[abi]));
        printf("},\n");
    }
    printf("};\n");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: generate-filters TRIPLET");
    /* Otherwise libseccomp offers only the actions that the build machine's kernel has. */
    if (seccomp_api_set(API_WITH_NOTIFY) < 0)
        errx(1, "libseccomp 2.5 or later is needed");
    printf("/* Generated from seccomp/generate/. */\n#pragma once\n");
    printf("#include \"seccomp/filter.h\"\n");
    print_fixed_calls();
    printf("#define FOR_TARGET(name) %s_##name\n", find_target(argv[1])->machine);
    for (const struct target *target = targets; target < targets + COUNT_OF(targets); target++) {
        print_filter("sockets", &sockets_table, target);
        print_filter("sockets_with_unix", &sockets_with_unix_table, target);
        print_filter("sockets_with_trap", &sockets_with_trap_table, target);
        print_filter("namespaces", &namespaces_table, target);
        print_filter("nested_namespaces", &nested_namespaces_table, target);
        print_exemptions(&namespaces_table, target);
        print_filter("shared_group", &shared_group_table, target);
        print_filter("bridge", &bridge_table, target);
        print_filter("tls", &tls_table, target);
        print_filter("broker", &broker_table, target);
        print_filter("landlock_broker", &landlock_broker_table, target);
        print_brokers_filters(target);
        print_file_call_numbers(target);
    }
    return fflush(stdout) != 0 || ferror(stdout);
}
