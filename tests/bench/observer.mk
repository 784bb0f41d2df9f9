# observer.py looks for this beside the program that it measures.

bench: | $(BUILD)/bench/answer

$(BUILD)/bench/answer: tests/bench/answer.c $(filter $(BUILD)/base/% $(BUILD)/seccomp/%,$(OBJECTS))
	@mkdir -p $(@D)
	$(COMPILE) $(LINKAGE) -o $@ $^
