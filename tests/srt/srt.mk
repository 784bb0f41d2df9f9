# Unmodified srt on top of nsbox's links. `make srt` only fetches it, as $(BUILD)/srt/srt.

SRT_VERSION := 0.0.84

.PHONY: srt test-srt
srt: $(BUILD)/srt/srt

$(BUILD)/srt/srt: tests/srt/fetch.sh tests/srt/srt.mk
	tests/srt/fetch.sh $(SRT_VERSION) $(@D)

test-srt: $(TESTED) srt
	NSBOX_TESTED=$(abspath $(TESTED)) NSBOX_SRT=$(abspath $(BUILD)/srt) \
		$(PYTHON) -B -m pytest tests/system/with_srt.py
