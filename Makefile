# make demo   trains a CNN on Fashion-MNIST; ARGS go to the example: make demo ARGS="--epochs 1"
# make test   runs the tests; ARGS go to cargo test: make test ARGS=softmax
# make test-backend, make test-plugin  run those for burn 0.21 alone, or for 0.22
# make test-install  packages the crates, and trains in new projects that depend on them
# make gpu-bundle  builds target/gpu-bundle, which checks and times on a GPU without Rust
# make lint   checks formatting, the Python, the docs' tables, clippy, and each feature on its own
#
# Each target first installs what it needs and does not find.

FEATURES := autodiff cpu gpu cuda wgpu vulkan autotune distributed vision
# Most kernels of our suite run once, so software Vulkan would spend its time optimising them.
QUICK_SHADERS := GALLIVM_PERF=nopt
# The demo builds the GPU's runtimes only on a machine that may have one, or if ARGS ask for them.
DEMO_GPU := $(strip $(wildcard /dev/nvidiactl /dev/dxg /dev/dri/renderD* /System/Library/Frameworks/Metal.framework) \
    $(filter cuda gpu software,$(subst =, ,$(ARGS))))
PYTHON_TOOLS := target/python-tools/bin

.PHONY: demo build-tests test test-backend test-plugin test-install gpu-bundle
.PHONY: lint lint-format lint-python lint-clippy lint-features

demo:
	@bash .ci/setup linker $(if $(DEMO_GPU),vulkan) $(if $(findstring --data,$(ARGS)),,dataset)
	cargo run --release -p burn-jet-examples --no-default-features $(if $(DEMO_GPU),--features "cuda wgpu") \
	    --example fashion_mnist -- $(ARGS)

build-tests:
	@bash .ci/setup linker
	cargo test --workspace --no-run
	cargo test --workspace --no-run --test burn_suite --test burn_suite_cpu

# Side by side, since each suite runs on one thread.
test:
	@bash .ci/setup linker vulkan
	@$(MAKE) --no-print-directory --jobs=2 --output-sync=target test-backend test-plugin

test-backend:
	@bash .ci/setup linker vulkan
	$(QUICK_SHADERS) cargo test --workspace $(ARGS)
	bash tests/burn_suite/run cpu $(filter-out -%,$(firstword $(ARGS)))
	bash tests/burn_suite/run wgpu $(filter-out -%,$(firstword $(ARGS)))

test-plugin:
	@bash .ci/setup linker vulkan
	cd plugin && cargo test $(ARGS)

test-install:
	@bash .ci/setup linker vulkan
	bash tests/consumer/check
	bash tests/consumer/check_plugin

gpu-bundle:
	@bash .ci/setup linker
	PYTHONPATH=benches python3 gpu/pack.py $(ARGS)

lint: lint-format lint-python lint-clippy lint-features

lint-format:
	@bash .ci/setup rustfmt
	cargo fmt --all --check
	cd plugin && cargo fmt --all --check

lint-python:
	@bash .ci/setup python-tools
	$(PYTHON_TOOLS)/ruff check --config benches/pyproject.toml --no-cache benches gpu examples
	$(PYTHON_TOOLS)/ruff format --config benches/pyproject.toml --no-cache --check benches gpu examples
	$(PYTHON_TOOLS)/mypy --config-file benches/pyproject.toml --cache-dir target/mypy benches/*.py gpu/*.py examples/llm/*.py
	python3 benches/publish.py --check

lint-clippy:
	@bash .ci/setup linker clippy
	cd plugin && cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy --workspace --all-targets --test '*' -- -D warnings

# Only the library: tests and examples bring in burn with its features, which would hide a gap.
# With DOCS_RS, cubecl 0.11 downloads no LLVM.
lint-features:
	@bash .ci/setup linker
	cargo check -p burn-jet --no-default-features
	set -ex; for feature in $(FEATURES); do cargo check -p burn-jet --no-default-features --features $$feature; done
	cd plugin && DOCS_RS=1 cargo check --features cuda
