# musl-gcc wraps the system's gcc, and hides the system's headers and libraries, the kernel's among
# them. A toolchain that is musl throughout needs none of this.

ifneq ($(filter musl-gcc %/musl-gcc,$(CC)),)
LANGUAGE += -idirafter /usr/include -idirafter /usr/include/$(shell $(CC) -print-multiarch)
LIBRARIES := $(foreach name,cap inih,$(shell $(CC) -print-file-name=lib$(name).a))

# The wrapper does not know -static-pie, so this names the start files and the linker flags for it.
# rcrt1.o is the start file that relocates the program. base/process.c then applies RELRO.
MUSL_LIBRARIES := /usr/lib/$(subst -gnu,-musl,$(shell $(CC) -print-multiarch))
LINKAGE := -static-pie -nostartfiles $(addprefix $(MUSL_LIBRARIES)/,rcrt1.o crti.o crtn.o) \
	-Wl,-static,-pie,--no-dynamic-linker,-z,text,-T,launcher/packaging/musl.ld

ifeq ($(origin CFLAGS),file)
SMALLEST := $(shell $(CC) -Oz -E - </dev/null >/dev/null 2>&1 && echo -Oz || echo -Os)
# Each tail call would repeat its function's epilogue.
CFLAGS := $(SMALLEST) -g -flto -flto-partition=one -fno-asynchronous-unwind-tables \
	-fno-optimize-sibling-calls
endif
endif
