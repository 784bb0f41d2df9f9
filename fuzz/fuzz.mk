# Each fuzz/fuzz_TOPIC.c is a libFuzzer harness, with its seeds in fuzz/corpus/TOPIC/.

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60
FUZZ_BUILD := $(BUILD)/fuzz
FUZZ_FLAGS := -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all

FUZZ_TOPICS := $(patsubst fuzz/fuzz_%.c,%,$(sort $(wildcard fuzz/fuzz_*.c)))
FUZZ_HARNESSES := $(FUZZ_TOPICS:%=$(FUZZ_BUILD)/fuzz_%)
FUZZ_SOURCES := $(filter-out launcher/main.c,$(SOURCES)) \
	$(filter-out fuzz/fuzz_%,$(wildcard fuzz/*.c fuzz/resolver/*.c))
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(FUZZ_BUILD)/%.o)

fuzz_seeds = $(wildcard fuzz/corpus/$*)
fuzz_options = -timeout=20 -artifact_prefix=$(FUZZ_BUILD)/$*-

.PHONY: fuzz fuzz-replay live sweep coverage coverage-report
fuzz: $(FUZZ_TOPICS:%=fuzz-%)
fuzz-replay: $(FUZZ_TOPICS:%=replay-%) $(BUILD)/sweep
	$(BUILD)/sweep 1 10000

$(FUZZ_TOPICS:%=fuzz-%): fuzz-%: $(FUZZ_BUILD)/fuzz_%
	@mkdir -p $(BUILD)/corpus/$*
	$< $(fuzz_options) -max_total_time=$(FUZZ_SECONDS) $(BUILD)/corpus/$* $(fuzz_seeds)

$(FUZZ_TOPICS:%=replay-%): replay-%: $(FUZZ_BUILD)/fuzz_%
	$< $(fuzz_options) -runs=0 $(fuzz_seeds) >$<.log 2>&1 || { cat $<.log; exit 1; }

# The same harnesses, built to count, over the seeds and whatever `make fuzz` has added to them.
coverage:
	$(MAKE) coverage-report FUZZ_BUILD=$(BUILD)/coverage \
		FUZZ_FLAGS='-fprofile-instr-generate -fcoverage-mapping'

coverage-report: $(FUZZ_TOPICS:%=profile-%)
	llvm-profdata merge -o $(FUZZ_BUILD)/all.profdata $(FUZZ_HARNESSES:=.profraw)
	llvm-cov report -instr-profile=$(FUZZ_BUILD)/all.profdata -show-region-summary=false \
		$(firstword $(FUZZ_HARNESSES)) $(FUZZ_HARNESSES:%=-object=%) $(SOURCES)

$(FUZZ_TOPICS:%=profile-%): profile-%: $(FUZZ_BUILD)/fuzz_%
	LLVM_PROFILE_FILE=$<.profraw $< $(fuzz_options) -runs=0 $(fuzz_seeds) \
		$(wildcard $(BUILD)/corpus/$*) >$<.log 2>&1 || { cat $<.log; exit 1; }

$(FUZZ_HARNESSES): $(FUZZ_BUILD)/%: $(FUZZ_BUILD)/fuzz/%.o $(FUZZ_BUILD)/program.a
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBRARIES)

$(FUZZ_BUILD)/program.a: $(FUZZ_OBJECTS)
	rm -f $@
	$(AR) qcs $@ $^

# The oracle takes most of its harness's time, and is not what is being tested.
FUZZ_CFLAGS = $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link
$(FUZZ_BUILD)/fuzz/resolver/%.o: FUZZ_CFLAGS = -O1 -gline-tables-only

$(FUZZ_BUILD)/%.o: %.c | generated
	@mkdir -p $(@D)
	$(FUZZ_CC) $(LANGUAGE) $(FUZZ_CFLAGS) $(WARNINGS) -Wno-error -MMD -MP -c -o $@ $<

# The live mode is built as nsbox is, since it also runs inside sandboxes that hold no library.
LIVE := $(BUILD)/live
LIVE_SEED ?= 1
LIVE_CASES ?= 5000
LIVE_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard fuzz/live/*.c))
TRIAL_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard fuzz/resolver/*.c)) \
	$(filter-out $(BUILD)/launcher/main.o,$(OBJECTS))

live: $(LIVE) $(BUILD)/nsbox
	$(LIVE) --events $(BUILD)/nsbox $(LIVE_SEED) $(LIVE_CASES)
	$(LIVE) --events --namespaces=no $(BUILD)/nsbox $(LIVE_SEED) $(LIVE_CASES)

test-system: $(LIVE)
test-system: export NSBOX_LIVE := $(abspath $(LIVE))

$(LIVE): $(LIVE_OBJECTS) $(TRIAL_OBJECTS)
	$(call link_program,$^)

DIFFERENTIAL := $(BUILD)/differential
DIFFERENTIAL_SEED ?= 1
DIFFERENTIAL_SEQUENCES ?= 4000
DIFFERENTIAL_FLAGS ?= --broker=yes
DIFFERENTIAL_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard fuzz/differential/*.c))

.PHONY: differential
differential: $(DIFFERENTIAL) $(BUILD)/nsbox
	$< $(DIFFERENTIAL_SEED) $(DIFFERENTIAL_SEQUENCES) $(BUILD)/nsbox $(DIFFERENTIAL_FLAGS)

test-system: $(DIFFERENTIAL)
test-system: export NSBOX_DIFFERENTIAL := $(abspath $(DIFFERENTIAL))

$(DIFFERENTIAL): $(DIFFERENTIAL_OBJECTS) $(filter-out $(BUILD)/launcher/main.o,$(OBJECTS))
	$(call link_program,$^)

-include $(DIFFERENTIAL_OBJECTS:.o=.d)

SWEEP_SEED ?= 1
SWEEP_CASES ?= 1000000

sweep: $(BUILD)/sweep
	$< $(SWEEP_SEED) $(SWEEP_CASES)

$(BUILD)/sweep: $(BUILD)/fuzz/sweep/main.o $(TRIAL_OBJECTS)
	$(call link_program,$^)

-include $(LIVE_OBJECTS:.o=.d) $(TRIAL_OBJECTS:.o=.d) $(BUILD)/fuzz/sweep/main.d
-include $(FUZZ_OBJECTS:.o=.d) $(FUZZ_TOPICS:%=$(FUZZ_BUILD)/fuzz/fuzz_%.d)
