/* nsbox in place of socat, for the few forms that sandboxes use. */
#pragma once

/* Takes socat's whole command line, and returns its exit status. */
int socat_main(int argc, char **argv);
