# `make deps demo` and `make deps test` are the whole set-up on a new Debian or Ubuntu machine.

# What building and the demo need. Beside any goal but those, and alone, `deps` installs everything.
PACKAGES := gcc libc6-dev libcap-dev libinih-dev libseccomp-dev libssl-dev curl
ifneq ($(filter-out all demo deb install%,$(or $(filter-out deps,$(MAKECMDGOALS)),test)),)
PACKAGES += $(file < tests/packages.txt)
endif

.PHONY: deps demo
deps:
	@tests/deps.sh $(sort $(PACKAGES))

# make brings its makefile up to date before anything else, so nothing races with the installation.
# It does so even under -n, which is therefore left out.
ifeq ($(filter deps,$(MAKECMDGOALS))$(findstring n,$(firstword -$(MAKEFLAGS))),deps)
Makefile: | deps
endif

demo: $(BUILD)/nsbox
	@tests/demo.sh $<
