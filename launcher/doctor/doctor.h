/* Why a sandbox cannot start here, and what would let it. */
#pragma once

#include "base/error.h"

/* --doctor: tries each kernel feature and prints a line for each. 0 if a sandbox can start. */
int doctor_main(void);

/*
 * Adds the cause and the cure to an error from creating the namespaces, writing the id maps or
 * taking the first privileged step. It looks at the calling process, so it sees most from outside
 * the new namespaces. An errno that is no refusal leaves the error as it is.
 */
void doctor_explain_refusal(struct error *error, int errno_value);
