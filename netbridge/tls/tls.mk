# nsbox-tls, the only program that links OpenSSL. It is built wherever the compiler has OpenSSL 3,
# and is linked dynamically so that it gets the system's security updates.

TLS_PROBE := \#include <openssl/core.h>
WITH_TLS ?= $(shell echo '$(TLS_PROBE)' | $(CC) $(CPPFLAGS) -E - >/dev/null 2>&1 && \
	$(CC) $(LDFLAGS) -print-file-name=libssl.so | grep -q / && echo yes)
WITH_TLS := $(filter yes,$(WITH_TLS))

TLS_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(sort $(wildcard netbridge/tls/openssl/*.c)))

ifeq ($(WITH_TLS),yes)
all test-system bench: | $(BUILD)/nsbox-tls
endif

# From an archive, the linker takes only those of nsbox's files that nsbox-tls calls.
$(BUILD)/netbridge/tls/shared.a: $(filter-out $(BUILD)/launcher/%,$(OBJECTS))
	@rm -f $@
	$(AR) qcsD $@ $^

$(BUILD)/nsbox-tls: $(TLS_OBJECTS) $(BUILD)/netbridge/tls/shared.a
	$(CC) $(CFLAGS) -pie $(LINK_HARDENING) $(LDFLAGS) -pthread -o $@ $^ -lssl -lcrypto \
		-Wl,-Bstatic $(LIBRARIES) -Wl,-Bdynamic

$(TLS_OBJECTS): $(BUILD)/settings
-include $(TLS_OBJECTS:.o=.d)
