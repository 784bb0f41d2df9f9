/* `unprotect` for repositories that are found only after the run. */
#include <string.h>

#include "base/base.h"
#include "launcher/resolve/pattern.h"
#include "launcher/resolve/resolver.h"

static void add_path(struct plan *plan, const struct lifted_path *lifted)
{
    size_t count = 0;
    while (lifted->parts[count])
        count++;
    const char **parts = (const char **)arena_allocate(&plan->arena, (count + 1) * sizeof *parts);
    for (size_t i = 0; i < count; i++)
        parts[i] = arena_copy(&plan->arena, lifted->parts[i]);
    ARRAY_PUSH(&plan->exempt_paths,
               (struct exempt_path){arena_copy(&plan->arena, lifted->base->path), parts});
}

int write_exemptions(struct resolver *resolver)
{
    struct plan *plan = resolver->plan;
    FOR_EACH (lifted, &resolver->lifted_paths)
        add_path(plan, lifted);
    FOR_EACH (rule, &resolver->policy->files.unprotect)
        if (strcmp(rule->text, "commondir") == 0 || strcmp(rule->text, "config.worktree") == 0)
            ARRAY_PUSH(&plan->exempt_names, arena_printf(&plan->arena, ".git/%s", rule->text));
        else if (path_is_within(rule->text, ".git"))
            ARRAY_PUSH(&plan->exempt_names, rule->text);
    return 0;
}

bool path_is_exempt(const struct plan *plan, const char *path, const char *name)
{
    FOR_EACH (exempt, &plan->exempt_names)
        if (path_is_within(name, *exempt))
            return true;
    FOR_EACH (exempt, &plan->exempt_paths) {
        if (!path_is_within(path, exempt->base))
            continue;
        const char *rest = path + strlen(exempt->base);
        if (pattern_covers(exempt->parts, rest + (*rest == '/')))
            return true;
    }
    return false;
}
