#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/base.h"
#include "fuzz/live/live.h"
#include "fuzz/resolver/trial.h"

enum { MAX_SCENARIO = 1 << 20 };

static const char usage[] = "usage: live [--events] [--namespaces=no] NSBOX FIRST_SEED COUNT\n"
                            "       live [--events] [--namespaces=no] NSBOX SCENARIO_FILE...\n";

struct campaign {
    struct live_options options;
    bool without_namespaces;
    unsigned long outcomes[OUTCOMES];
};

static int read_scenario(struct scenario *scenario, int fd, struct error *error)
{
    struct text text = {0};
    int result = fd < 0 ? -1 : read_all(fd, &text, MAX_SCENARIO);
    scenario_parse(scenario, text.bytes, text.length);
    text_free(&text);
    return result < 0 ? fail_errno(error, "cannot read the scenario") : 0;
}

/* The probe works the model out again, from the scenario on its standard input. */
static int run_probe(struct error *error)
{
    struct scenario scenario = {0};
    struct text journal = {0};
    struct trial trial;
    if (read_scenario(&scenario, STDIN_FILENO, error) < 0 ||
        trial_run(&trial, &scenario, error) < 0)
        return -1;
    if (trial.launches[AS_WRITTEN].starts && probe(&trial, &journal, error) < 0)
        return -1;
    if (write_all(STDOUT_FILENO, journal.bytes, journal.length) < 0)
        return fail_errno(error, "cannot write the journal");
    return 0;
}

/* Drops what a tmpfs of this user's cannot hold, and what the live mode chooses itself. */
static void fit_to_disk(struct scenario *scenario)
{
    for (size_t i = scenario->lines.count; i-- > 0;) {
        enum line_kind kind = scenario->lines.items[i].kind;
        if (kind == LINE_BINARY || kind == LINE_DEVICE || kind == LINE_BROKEN || kind == LINE_UID ||
            (kind == LINE_FOREIGN && getuid() != 0))
            scenario_remove(scenario, i);
    }
}

/* A smaller scenario must fail on the same back end. */
static int check(const struct scenario *scenario, const void *context, struct error *error)
{
    const struct campaign *campaign = context;
    if (campaign->without_namespaces && has_namespaces(scenario))
        return 0;
    return live_run(scenario, &campaign->options, error) == OUTCOME_FAILED ? -1 : 0;
}

static int run_as_both(struct campaign *campaign, struct scenario *scenario, struct error *error)
{
    static const char *const uids[] = {"1000", "0"};
    fit_to_disk(scenario);
    if (campaign->without_namespaces) {
        ARRAY_PUSH(&scenario->lines, (struct line){LINE_FLAG, BROKER_FLAG, ""});
        ARRAY_PUSH(&scenario->lines, (struct line){LINE_FLAG, NO_NAMESPACES_FLAG, ""});
    }
    for (size_t i = 0; i < COUNT_OF(uids); i++) {
        ARRAY_PUSH(&scenario->lines, (struct line){LINE_UID, uids[i], ""});
        enum outcome outcome = live_run(scenario, &campaign->options, error);
        campaign->outcomes[outcome]++;
        if (outcome == OUTCOME_FAILED) {
            report_failure(scenario, check, campaign);
            return -1;
        }
    }
    scenario_free(scenario);
    return 0;
}

static bool is_number(const char *word, unsigned long long *number)
{
    return parse_number(word, strlen(word), UINT32_MAX, number);
}

static int run_campaign(struct campaign *campaign, char **words, struct error *error)
{
    struct scenario scenario = {0};
    unsigned long long first = 0, count = 0;
    if (words[1] && !words[2] && is_number(words[0], &first) && is_number(words[1], &count))
        words += 2;
    for (unsigned long long seed = first; seed < first + count; seed++) {
        scenario_generate(&scenario, seed);
        if (run_as_both(campaign, &scenario, error) < 0)
            return fail_within(error, "seed %llu", seed);
    }
    for (; *words; words++) {
        SCOPED_FD fd = open(*words, O_RDONLY | O_CLOEXEC);
        if (read_scenario(&scenario, fd, error) < 0 || run_as_both(campaign, &scenario, error) < 0)
            return fail_within(error, "%s", *words);
    }
    printf("%lu probed, %lu refused, %lu skipped\n", campaign->outcomes[OUTCOME_PROBED],
           campaign->outcomes[OUTCOME_REFUSED], campaign->outcomes[OUTCOME_SKIPPED]);
    return 0;
}

static bool take_flag(char ***words, const char *flag)
{
    bool is_given = **words && strcmp(**words, flag) == 0;
    *words += is_given;
    return is_given;
}

int main(int argc, char **argv)
{
    struct error error = {0};
    struct campaign campaign = {0};
    char **words = argv + 1;
    bool is_probe = strcmp(argv[0], PROBE_PATH) == 0;
    campaign.options.with_events = take_flag(&words, "--events");
    campaign.without_namespaces = take_flag(&words, NO_NAMESPACES_FLAG);
    campaign.options.nsbox = words[0];
    if (!is_probe && argv + argc - words < 2) {
        (void)fputs(usage, stderr);
        return 2;
    }
    if ((is_probe ? run_probe(&error) : run_campaign(&campaign, words + 1, &error)) == 0)
        return EXIT_SUCCESS;
    print_warning_as("live", "%s", error.text);
    return EXIT_FAILURE;
}
