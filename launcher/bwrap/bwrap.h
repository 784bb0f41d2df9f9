/* nsbox in place of bubblewrap 0.12: arguments -> request -> Plan -> kernel. */
#pragma once

/* Passes over argv[0], and returns the exit status. */
int bwrap_main(int argc, char **argv);
