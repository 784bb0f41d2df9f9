/* nsbox in place of bubblewrap 0.12. It shares only base/ with the sandbox that a policy builds. */
#pragma once

/* Skips argv[0], and returns the exit status. */
int bwrap_main(int argc, char **argv);
