/* Prints the tables of keys and options for the manual, or for a shell's completion. */
#include <stdio.h>
#include <string.h>

#include "conf/internal.h"

/* `key` is NULL for an option that is no policy key. */
typedef void entry_printer(const struct usage *usage, const struct key *key);

static void print_replacing(const char *string, char from, const char *to)
{
    for (; *string; string++)
        if (*string == from)
            printf("%s", to);
        else
            printf("%c", *string);
}

static void print_option_row(const struct usage *usage, const struct key *key)
{
    if (!key)
        printf("| `%s%s%s` | %s |\n", flag_of(usage->name).text, usage->value ? " " : "",
               usage->value ? usage->value : "", usage->summary);
}

static void print_key_row(const struct usage *usage, const struct key *key)
{
    if (!key)
        return;
    if (key == policy_keys || key[-1].section != key->section)
        printf("\n### [%s]\n\n| key | meaning |\n|---|---|\n", section_names[key->section]);
    printf("| `%s = ", usage->name);
    print_replacing(usage->value ? usage->value : "yes|no", '|', "\\|");
    printf("%s` | %s", key_is_list(key) && key->type != VALUE_ASSIGNMENTS ? ", ..." : "",
           usage->summary);
    if (key->preset)
        printf(" (default: %s)", key->preset);
    printf(" |\n");
}

static void print_bash_entry(const struct usage *usage, const struct key *key)
{
    (void)key;
    printf("        [%s]='%s'\n", flag_of(usage->name).text, usage->value ? usage->value : "");
}

static void print_zsh_entry(const struct usage *usage, const struct key *key)
{
    const char *value = usage->value;
    (void)key;
    printf("  '*%s%s[", flag_of(usage->name).text, value ? "=" : "");
    print_replacing(usage->summary, '\'', "'\\''");
    printf("]");
    if (value && strchr(value, '|')) {
        printf(":choice:(");
        print_replacing(value, '|', " ");
        printf(")");
    } else if (value) {
        bool is_file = strcmp(value, "PATH") == 0 || strcmp(value, "FILE") == 0;
        printf(":");
        print_replacing(value, ':', "\\:");
        printf(":%s", is_file ? "_files" : strcmp(value, "DIRECTORY") == 0 ? "_files -/" : " ");
    }
    printf("'\n");
}

static const struct {
    const char *name;
    entry_printer *print;
} formats[] = {
    {"options", print_option_row},
    {"keys", print_key_row},
    {"bash", print_bash_entry},
    {"zsh", print_zsh_entry},
};

int main(int argc, char **argv)
{
    for (size_t format = 0; argc == 2 && format < COUNT_OF(formats); format++) {
        if (strcmp(argv[1], formats[format].name) != 0)
            continue;
        for (size_t i = 0; i < OPTION_COUNT; i++)
            formats[format].print(&command_options[i], NULL);
        for (size_t i = 0; i < key_count; i++)
            formats[format].print(&policy_keys[i].usage, &policy_keys[i]);
        return fflush(stdout) != 0;
    }
    (void)fputs("usage: reference options|keys|bash|zsh\n", stderr);
    return 2;
}
