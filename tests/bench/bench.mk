# `make bench` prints the tables of docs/performance.md. It needs bubblewrap, socat, ripgrep and nginx.

# The command that starts srt, if that is to be measured too.
SRT ?=

.PHONY: bench
bench: $(BUILD)/nsbox $(BUILD)/bench/floor $(BUILD)/bench/listener
	@printf '| Work | nsbox | Beside | Ratio |\n|---|---|---|---|\n'
	@$(PYTHON) -B tests/bench/launch.py $< $(BUILD)/bench/floor --srt '$(SRT)'
	@$(PYTHON) -B tests/bench/broker.py $< $(BUILD)/bench/listener
	@$(PYTHON) -B tests/bench/network.py $<
	$(if $(WITH_TLS),@$(PYTHON) -B tests/bench/tls.py $< '$(SRT)')
	@$(PYTHON) -B tests/bench/interfaces.py $<

$(BUILD)/bench/%: tests/bench/%.c
	@mkdir -p $(@D)
	$(COMPILE) $(LINKAGE) -o $@ $<
