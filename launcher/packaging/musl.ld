/* Leaves out the unwind tables that libcap and inih bring. Nothing in nsbox reads them. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;
