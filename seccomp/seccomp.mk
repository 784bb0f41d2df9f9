# The filters become BPF at build time, so only the generator needs libseccomp.

CC_FOR_BUILD ?= cc
FILTER_GENERATOR := $(BUILD)/seccomp/generate-filters
FILTER_PROGRAMS := $(BUILD)/seccomp/programs.h
GENERATED += $(FILTER_PROGRAMS)

.PHONY: generated
generated: $(FILTER_PROGRAMS)

$(FILTER_GENERATOR): $(wildcard seccomp/generate/*.[ch] seccomp/file_calls.[ch])
	@mkdir -p $(@D)
	$(CC_FOR_BUILD) $(LANGUAGE) $(WARNINGS) $(CFLAGS_FOR_BUILD) $(LDFLAGS_FOR_BUILD) \
		-o $@ $(filter %.c,$^) -lseccomp

$(FILTER_PROGRAMS): $(FILTER_GENERATOR)
	$< "$$($(CC) -dumpmachine)" > $@

$(filter $(BUILD)/seccomp/%,$(OBJECTS)): $(FILTER_PROGRAMS)
