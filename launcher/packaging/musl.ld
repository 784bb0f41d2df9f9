/* Debian's inih is built for glibc, and musl 1.2.4 dropped this name. */
PROVIDE(fopen64 = fopen);

/* Leaves out the unwind tables that libcap and inih bring. Nothing in nsbox reads them. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;
