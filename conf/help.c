/* The text of --help, laid out from the tables in keys.c. */
#include "conf/internal.h"

enum { SCREEN_WIDTH = 80, SUMMARY_COLUMN = 30 };

static const char help_opening[] =
    "Examples:\n"
    "  nsbox --allow-write . -- make                  # writes only here, no network\n"
    "  nsbox --deny-read ~/.ssh --allowed-domains github.com -- curl -I github.com\n"
    "  nsbox --conf policy.ini --violations -c 'npm ci && npm test'\n"
    "\n"
    "Usage: nsbox [OPTION...] [--] COMMAND [ARG...]   or   nsbox [OPTION...] -c TEXT\n";

static const char help_closing[] =
    "\nEach flag under a [section] is also a key of a policy file: see nsbox.ini(5).\n";

/* Entries with a summary get a line each. The terse ones follow, as many to a line as fit. */
struct help_listing {
    struct text *text;
    struct text terse;
    size_t terse_line_start;
};

static void add_entry(struct help_listing *listing, const struct usage *usage)
{
    struct text entry = {0};
    text_printf(&entry, "  %s", flag_of(usage->name).text);
    if (usage->value)
        text_printf(&entry, " %s", usage->value);
    if (!usage->is_terse) {
        text_printf(listing->text, "%-*s  %s\n", SUMMARY_COLUMN - 2, entry.bytes, usage->summary);
    } else {
        if (listing->terse.length - listing->terse_line_start + entry.length > SCREEN_WIDTH) {
            text_add(&listing->terse, "\n");
            listing->terse_line_start = listing->terse.length;
        }
        text_add(&listing->terse, entry.bytes);
    }
    text_free(&entry);
}

static void end_group(struct help_listing *listing)
{
    text_add(&listing->terse, "\n");
    text_add(listing->text, listing->terse.bytes);
    text_free(&listing->terse);
    listing->terse_line_start = 0;
}

void help_text(struct text *text)
{
    struct help_listing listing = {.text = text};
    text_add(text, help_opening);
    for (size_t i = 0; i < OPTION_COUNT; i++)
        add_entry(&listing, &command_options[i]);
    for (size_t i = 0; i < key_count; i++) {
        if (i == 0 || policy_keys[i].section != policy_keys[i - 1].section) {
            end_group(&listing);
            text_printf(text, "[%s]\n", section_names[policy_keys[i].section]);
        }
        add_entry(&listing, &policy_keys[i].usage);
    }
    end_group(&listing);
    text_add(text, help_closing);
}
