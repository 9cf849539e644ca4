# A thin front for CMake. docs/building.md covers plain CMake and a cluster's own libraries.

BUILD ?= build
RANKS ?= 2
CMAKE_FLAGS ?=
MPIRUN = mpirun --oversubscribe $(if $(filter 0,$(shell id -u)),--allow-run-as-root)

.PHONY: build run test package faults lint format bench clean
.NOTPARALLEL:

define configure
	cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)
endef

build:
	scripts/setup build
	$(configure)
	cmake --build $(BUILD) --target lockstep_train

run: build
	scripts/setup run
	$(MPIRUN) -np $(RANKS) $(BUILD)/train --config examples/fashion-mnist.yaml

test:
	scripts/setup build test
	$(configure)
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --parallel 2 --output-on-failure --no-tests=error

# Which packages can be made is decided on configuring, so their tools come first.
package:
	scripts/setup package
	$(MAKE) build
	cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)/packages

faults: build
	scripts/setup test
	LOCKSTEP_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests/support .venv/bin/python tests/faults/campaign.py

lint:
	scripts/setup build test bench lint
	$(configure)
	scripts/lint $(BUILD)

format:
	scripts/setup lint
	scripts/lint --format

bench:
	scripts/setup build bench
	$(configure)
	cmake --build $(BUILD) --target update_bench safety_bench load_bench collectives_bench lockstep_train
	$(if $(LOCKSTEP_DATA),PYTHONPATH=python .venv/bin/python benchmarks/fine_tuning.py --train $(BUILD)/train \
	  --data $(LOCKSTEP_DATA) --ranks $(RANKS),@echo "SKIPPED: fine-tuning, as LOCKSTEP_DATA names no folder of data")
	$(if $(LOCKSTEP_DATA),PYTHONPATH=python .venv/bin/python benchmarks/lora.py --train $(BUILD)/train \
	  --data $(LOCKSTEP_DATA) --ranks $(RANKS),@echo "SKIPPED: LoRA, as LOCKSTEP_DATA names no folder of data")
	PYTHONPATH=python .venv/bin/python benchmarks/sharding.py --train $(BUILD)/train --ranks $(RANKS)
	PYTHONPATH=python .venv/bin/python benchmarks/force_field.py --train $(BUILD)/train --ranks $(RANKS)
	.venv/bin/python benchmarks/collectives.py --program $(BUILD)/benchmarks/collectives_bench --ranks $(RANKS)
	PYTHONPATH=python .venv/bin/python benchmarks/compare.py --program $(BUILD)/benchmarks/update_bench --ranks $(RANKS)
	.venv/bin/python benchmarks/safety.py --program $(BUILD)/benchmarks/safety_bench
	.venv/bin/python benchmarks/auto_saves.py --train $(BUILD)/train --ranks $(RANKS)
	.venv/bin/python benchmarks/loading.py --build $(BUILD)
	.venv/bin/python benchmarks/images.py --program $(BUILD)/benchmarks/load_bench

clean:
	rm -rf $(BUILD)
