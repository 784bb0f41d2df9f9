/* The resolver against the oracle. An input is a scenario, which is mutated line by line. */
#include <string.h>

#include "fuzz/harness.h"
#include "fuzz/resolver/trial.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    struct scenario scenario = {0};
    struct text text = {0};
    scenario_parse(&scenario, (const char *)data, size);
    scenario_mutate(&scenario, seed);
    scenario_print(&text, &scenario);
    if (text.length && text.length <= room) {
        size = text.length;
        memcpy(data, text.bytes, size);
    }
    text_free(&text);
    scenario_free(&scenario);
    return size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scenario scenario = {0};
    struct error error;
    scenario_parse(&scenario, (const char *)data, size);
    if (try_scenario(&scenario, NULL, &error) < 0) {
        report_failure(&scenario, try_scenario, NULL);
        abort();
    }
    scenario_free(&scenario);
    return 0;
}
