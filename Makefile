# `make` builds build/nsbox. The variables with ?= are yours to set; docs/install.md lists them.

VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g
LINKAGE ?= -static-pie
LIBRARIES ?= -lcap -linih
CC_FOR_BUILD ?= cc
CFLAGS_FOR_BUILD ?= -O2
# CI sets this to -Werror. A newer compiler's new warning must not stop a user's build.
WERROR ?=

LANGUAGE := -std=c11 -D_GNU_SOURCE -DNSBOX_VERSION='"$(VERSION)"' -I. -I$(BUILD)
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wundef $(WERROR)
FORTIFY := $(if $(findstring _FORTIFY,$(CC) $(CPPFLAGS) $(CFLAGS)),,-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection $(FORTIFY) \
	-ffunction-sections -fdata-sections
LINK_HARDENING := -Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections
REPRODUCIBLE := -ffile-prefix-map="$$PWD"=. -ffile-prefix-map=$(BUILD)=build

COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(HARDENING) $(REPRODUCIBLE) $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(CFLAGS) $(LINKAGE) $(LINK_HARDENING) $(LDFLAGS)

SOURCES := $(sort $(wildcard base/*.c conf/*.c seccomp/*.c netbridge/*.c netbridge/*/*.c \
	launcher/*.c launcher/*/*.c launcher/*/*/*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)

.PHONY: all clean
.DELETE_ON_ERROR:
all: $(BUILD)/nsbox

# $(1): the objects. glibc warns that a static getaddrinfo may load libraries, and has no switch for
# that. netbridge/io/lookup.c keeps it from loading any, so that one warning is left out.
link_program = $(LINK) -o $@ $(1) $(LIBRARIES) 2>$@.log; status=$$?; \
	sed "/lookup\.o: /{N;/Using 'getaddrinfo'/d;}" $@.log >&2; exit $$status

$(BUILD)/nsbox: $(OBJECTS)
	$(call link_program,$^)

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c -o $@ $<

clean:
	rm -rf $(BUILD)

# Each directory's own targets.
include $(sort $(wildcard */*.mk */*/*.mk))
-include $(OBJECTS:.o=.d)

# This file is rewritten, and so everything is rebuilt, when the compiler or a flag changes.
SETTINGS := $(strip $(COMPILE) $(LINK) $(LIBRARIES))
ifneq ($(SETTINGS),$(strip $(file <$(BUILD)/settings)))
.PHONY: $(BUILD)/settings
endif
$(OBJECTS) $(GENERATED): $(BUILD)/settings
$(BUILD)/settings:
	@mkdir -p $(@D)
	@printf '%s\n' '$(subst ','\'',$(SETTINGS))' >$@
