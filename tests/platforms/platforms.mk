# nsbox in containers, in virtual machines, built in other ways, and installed.

PLATFORMS := tests/platforms
ARM64_CC ?= aarch64-linux-gnu-gcc

# $(1): the program to test. $(2): the kind of guest.
test_guests = NSBOX_TESTED=$(abspath $(1)) $(PYTHON) -B -m pytest $(PLATFORMS)/test_anywhere.py \
	$(PLATFORMS)/test_without_namespaces.py $(PLATFORMS)/test_$(2)*.py \
	-k 'not (test_anywhere.py or test_without_namespaces.py) or $(2)-'

.PHONY: deps-ports deps-arm64 test-container test-vm test-vm-arm64 test-install test-musl

deps-ports:
	@tests/deps.sh $(sort $(PACKAGES) $(file < $(PLATFORMS)/packages.txt))

deps-arm64: deps-ports
	@tests/deps.sh gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-system-arm

test-container: all
	$(call test_guests,$(TESTED),container)

test-vm: all $(BUILD)/vm/amd64/debian $(BUILD)/vm/amd64/probe
	NSBOX_VM=$(abspath $(BUILD)/vm/amd64) $(call test_guests,$(TESTED),vm)

test-vm-arm64: $(BUILD)/vm/arm64/debian $(BUILD)/vm/arm64/probe
	$(MAKE) BUILD=$(BUILD)/arm64 CC=$(ARM64_CC) CPPFLAGS='-idirafter $</usr/include' \
		LDFLAGS=-L$</usr/lib/aarch64-linux-gnu
	NSBOX_VM=$(abspath $(BUILD)/vm/arm64) $(call test_guests,$(BUILD)/arm64/nsbox,vm)

test-install:
	$(PYTHON) -B -m pytest $(PLATFORMS)/test_install.py

test-musl:
	$(MAKE) BUILD=$(BUILD)/musl CC=musl-gcc
	$(MAKE) test-system TESTED=$(BUILD)/musl/nsbox

$(BUILD)/vm/%/debian:
	$(PLATFORMS)/fetch.sh $* $@ linux-image-cloud-$* apparmor busybox-static \
		libcap-dev libinih-dev

$(BUILD)/vm/%/probe: $(PLATFORMS)/guest/probe.c
	@mkdir -p $(@D)
	$(if $(filter arm64,$*),$(ARM64_CC),$(CC)) $(LANGUAGE) $(WARNINGS) -O1 -s -static -o $@ $<
