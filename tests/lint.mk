# `make lint` checks all C, Python and shell; `make lint FILES='a.c b.py'` only those.

FILES ?= $(shell find .ci base conf fuzz launcher netbridge seccomp tests -type f \
	-not -path 'fuzz/corpus/*' -not -path '*/__pycache__/*' 2>/dev/null | sort)
LINT_C = $(filter %.c %.h,$(FILES))
LINT_PYTHON = $(filter %.py,$(FILES))
LINT_SHELL = $(shell grep -lE '^\#(!.*\b(ba)?sh\b| shellcheck shell=)' /dev/null $(FILES))

.PHONY: lint lint-includes lint-c lint-python lint-shell
lint: lint-includes lint-c lint-python lint-shell

# tsort fails on a cycle. It sees each include twice: as an edge between files, and between modules.
lint-includes:
	@grep -roE --include='*.[ch]' '^#include "[^"]+' base conf launcher netbridge seccomp | \
		sed -E 's/:#include "/ /; p; s,(launcher/[a-z_]+|[a-z]+)[^ ]*,\1,g' | tsort >/dev/null

lint-c: generated
	$(if $(LINT_C),@clang-format --dry-run --Werror $(LINT_C))
	@echo $(filter %.c,$(LINT_C)) | xargs -r -P "$$(nproc)" -n 1 sh -c \
		'found=$$(clang-tidy --quiet "$$0" -- $(subst ",\",$(subst ',,$(LANGUAGE))) 2>&1) || \
		{ printf "%s\n" "$$found"; exit 1; }'

# mypy takes one directory at a time, as each names its modules for itself.
lint-python:
	$(if $(LINT_PYTHON),@$(PYTHON) -m flake8 $(LINT_PYTHON))
	@for directory in $(sort $(dir $(LINT_PYTHON))); do \
		$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy "$$directory"*.py || exit; \
	done

lint-shell:
	$(if $(LINT_SHELL),@shellcheck $(LINT_SHELL))
