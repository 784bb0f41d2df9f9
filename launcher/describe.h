/* The text of --plan and --explain. */
#pragma once

#include "base/base.h"
#include "launcher/plan.h"

void describe_plan(struct text *text, const struct plan *plan);
void describe_rule(struct text *text, const char *path, const struct access_rule *rule);
