# The tests. docs/testing.md says how to run some of them, and how to add one.

PYTHON ?= /usr/bin/python3
# The program that the system tests run, and further arguments for pytest.
TESTED ?= $(BUILD)/nsbox
PYTEST_ARGS ?= tests/system
# Some tests mostly wait, so one more runs than there are cores.
WORKERS ?= $$(($$(nproc) + 1))

SANITIZE := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZED := $(BUILD)/sanitized

UNIT_SOURCES := $(sort $(wildcard tests/unit/test_*.c))
UNIT_HELPERS := $(filter-out $(UNIT_SOURCES),$(wildcard tests/unit/*.c))
UNIT_PROGRAMS := $(UNIT_SOURCES:%.c=$(SANITIZED)/%)
UNIT_RUNS := $(UNIT_SOURCES:tests/unit/test_%.c=test-unit-%)
UNIT_ARCHIVED := $(patsubst %.c,$(SANITIZED)/%.o,\
	$(filter-out launcher/main.c,$(SOURCES)) $(UNIT_HELPERS))

.PHONY: test test-unit test-system fuzz-replay generated $(UNIT_RUNS)
test: test-unit fuzz-replay test-system
test-unit: $(UNIT_RUNS)

$(UNIT_RUNS): test-unit-%: $(SANITIZED)/tests/unit/test_%
	$<

$(UNIT_PROGRAMS): %: %.o $(SANITIZED)/libnsbox.a
	$(CC) $(SANITIZE) -o $@ $^ $(LIBRARIES) -lcmocka

$(SANITIZED)/libnsbox.a: $(UNIT_ARCHIVED)
	@rm -f $@
	$(AR) qcs $@ $^

# Whatever makes a source file at build time is a prerequisite of `generated`.
$(SANITIZED)/%.o: %.c | generated
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZE) -MMD -MP -c -o $@ $<

test-system: $(TESTED)
	NSBOX_TESTED=$(abspath $(TESTED)) $(PYTHON) -B -m pytest --numprocesses $(WORKERS) \
		$(PYTEST_ARGS)

-include $(UNIT_ARCHIVED:.o=.d) $(UNIT_PROGRAMS:=.d)
