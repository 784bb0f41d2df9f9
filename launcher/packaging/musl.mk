# musl-gcc wraps the system's gcc, and hides the system's headers and libraries, the kernel's among
# them. A toolchain that is musl throughout needs none of this.

ifneq ($(filter musl-gcc %/musl-gcc,$(CC)),)
LANGUAGE += -idirafter /usr/include -idirafter /usr/include/$(shell $(CC) -print-multiarch)
LIBRARIES := $(foreach name,cap inih,$(shell $(CC) -print-file-name=lib$(name).a))

# The wrapper knows no -static-pie, and this build has no room for a PIE's relocations.
HARDENING += -fno-pie
LINKAGE := -static -no-pie -Wl,-z,noseparate-code,-T,launcher/packaging/musl.ld
# Only musl's dynamic loader applies RELRO, so here it would add nothing but padding.
LINK_HARDENING += -Wl,-z,norelro

ifeq ($(origin CFLAGS),file)
SMALLEST := $(shell $(CC) -Oz -E - </dev/null >/dev/null 2>&1 && echo -Oz || echo -Os)
# Each tail call would repeat its function's epilogue.
CFLAGS := $(SMALLEST) -g -flto -flto-partition=one -fno-asynchronous-unwind-tables \
	-fno-optimize-sibling-calls
endif
endif
