# The manual pages come from docs/, and the completions from the table of keys. The tables in
# those pages of docs/ are the generator's output, and a test holds them to it.

REFERENCE_GENERATOR := $(BUILD)/conf/generate-reference

.PHONY: reference
reference: $(BUILD)/nsbox.1 $(BUILD)/nsbox.ini.5 $(BUILD)/completion/nsbox $(BUILD)/completion/_nsbox

$(REFERENCE_GENERATOR): conf/generate/reference.c conf/keys.c conf/internal.h conf/conf.h
	@mkdir -p $(@D)
	$(CC_FOR_BUILD) $(LANGUAGE) $(WARNINGS) $(CFLAGS_FOR_BUILD) $(LDFLAGS_FOR_BUILD) \
		-o $@ $(filter %.c,$^)

define write_manual
@mkdir -p $(@D)
awk -v name=$(basename $(@F)) -v section=$(subst .,,$(suffix $@)) -v summary='$(1)' \
	-v version=$(VERSION) -f conf/generate/manual.awk $< >$@
endef

$(BUILD)/nsbox.1: docs/command-line.md conf/generate/manual.awk
	$(call write_manual,run a command in a sandbox)

$(BUILD)/nsbox.ini.5: docs/policy.md conf/generate/manual.awk
	$(call write_manual,policy files for nsbox)

define write_completion
@mkdir -p $(@D)
$(REFERENCE_GENERATOR) $(subst .,,$(suffix $<)) >$@.flags
sed -e '/# FLAGS/r $@.flags' -e '/# FLAGS/d' $< >$@
@rm $@.flags
endef

$(BUILD)/completion/nsbox: conf/generate/completion.bash $(REFERENCE_GENERATOR)
	$(write_completion)

$(BUILD)/completion/_nsbox: conf/generate/completion.zsh $(REFERENCE_GENERATOR)
	$(write_completion)
