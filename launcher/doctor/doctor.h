/* --doctor: which of the kernel features that nsbox uses work here. */
#pragma once

/* Prints a line for each feature. Returns the exit status, which is 0 if a sandbox can start. */
int doctor_main(void);
