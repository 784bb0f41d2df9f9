# `make` builds build/nsbox. CC, CPPFLAGS, CFLAGS and LDFLAGS are yours to set.

VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g
LINKAGE ?= -static-pie

LANGUAGE := -std=c11 -D_GNU_SOURCE -DNSBOX_VERSION='"$(VERSION)"' -I. -I$(BUILD)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wundef -Werror
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection \
	-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -ffunction-sections -fdata-sections
LINK_HARDENING := -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections
LIBRARIES := -lcap -linih

SOURCES := $(sort $(wildcard base/*.c conf/*.c seccomp/*.c netbridge/*.c netbridge/*/*.c \
	launcher/*.c launcher/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)

.PHONY: all clean
.DELETE_ON_ERROR:
all: $(BUILD)/nsbox

$(BUILD)/nsbox: $(OBJECTS)
	$(CC) $(CFLAGS) $(LINKAGE) $(LINK_HARDENING) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

clean:
	rm -rf $(BUILD)

# Each folder's own targets.
include $(sort $(wildcard */*.mk */*/*.mk))
-include $(OBJECTS:.o=.d)
