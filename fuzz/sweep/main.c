/* Seeded scenarios against the oracle, uninstrumented, for finds that are one in a million. */
#include <stdio.h>
#include <string.h>

#include "fuzz/resolver/trial.h"

enum { MAX_MUTATIONS = 3 };

static bool holds(uint64_t seed)
{
    struct scenario scenario = {0};
    struct error error;
    scenario_generate(&scenario, seed);
    for (uint64_t i = 0; i < seed % (MAX_MUTATIONS + 1); i++)
        scenario_mutate(&scenario, ~(seed * MAX_MUTATIONS + i));
    bool has_failed = try_scenario(&scenario, NULL, &error) < 0;
    if (has_failed) {
        print_warning_as("sweep", "seed %llu", (unsigned long long)seed);
        report_failure(&scenario, try_scenario, NULL);
    }
    scenario_free(&scenario);
    return !has_failed;
}

int main(int argc, char **argv)
{
    unsigned long long first, count, failures = 0;
    if (argc != 3 || !parse_number(argv[1], strlen(argv[1]), UINT32_MAX, &first) ||
        !parse_number(argv[2], strlen(argv[2]), UINT32_MAX, &count)) {
        (void)fputs("usage: sweep FIRST_SEED COUNT\n", stderr);
        return 2;
    }
    for (unsigned long long seed = first; seed < first + count; seed++)
        failures += !holds(seed);
    printf("%llu scenarios, %llu failed\n", count, failures);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
