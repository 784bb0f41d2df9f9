# musl-gcc wraps the system's gcc. It hides the system's headers and libraries, the kernel's among
# them, and does not know -static-pie. A toolchain that is musl throughout needs none of this.

ifneq ($(filter musl-gcc %/musl-gcc,$(CC)),)
LANGUAGE += -idirafter /usr/include -idirafter /usr/include/$(shell $(CC) -print-multiarch)
LIBRARIES := $(foreach name,cap inih,$(shell $(CC) -print-file-name=lib$(name).a))
LINKAGE := -static-pie -nostartfiles -l:rcrt1.o -l:crti.o -l:crtn.o \
	-Wl,-static,-pie,--no-dynamic-linker
# Whoever picks musl wants the small program.
ifeq ($(origin CFLAGS),file)
CFLAGS := -Os -g -flto=auto -fno-asynchronous-unwind-tables
endif
endif
