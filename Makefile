# docs/development.md describes these targets.

# Builds and the lab's programs live outside the checkout, so that every clone shares them.
export SPOOLSHIP_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spoolship
export CARGO_TARGET_DIR ?= $(SPOOLSHIP_CACHE)/target

.PHONY: help demo test test-lab soak bench bench-operator image image-programs generate claim-build-folder

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s%s\n", $$1, $$2}' Makefile

# --workspace gives the dependencies the features that they have in the tests, and so one build.
demo: ## Watch the agent outlast a broker outage and a kill; no root, no cluster
	cargo build --locked --workspace --bin spoolship --example demo
	@"$(CARGO_TARGET_DIR)/debug/examples/demo" "$(CARGO_TARGET_DIR)/debug/spoolship"

test: ## Run the lints and the tests that need no root; ONLY=WORD picks tests
	@scripts/test.sh

test-lab: ## Run the tests of disks, real servers and the cluster; ONLY=WORD picks; needs root
	@scripts/test-lab.sh

soak: ## Run the long crash, power-cut and full-disk tests; needs root and 13 GiB of disk
	@scripts/soak.sh

bench: ## Measure the agent beside other shippers; ONLY=WORD picks, QUICK=1 tries out; needs root
	@scripts/bench.sh $(if $(QUICK),--quick) $(ONLY)

bench-operator: ## Measure the operator with AGENTS=5000 simulated agents; needs root
	e2e/lab/install.sh lab
	$(if $(SPOOLSHIP_OPERATOR),,cargo build --locked --release --workspace --bin spoolship-operator)
	cargo run --locked --bin bench-operator -- --agents $(or $(AGENTS),5000) \
	  "$(or $(SPOOLSHIP_OPERATOR),$(CARGO_TARGET_DIR)/release/spoolship-operator)"

image: ## Build target/image.tar, tagged localhost/spoolship:dev
	@scripts/image.sh

# CI starts this early.
image-programs:
	@scripts/image.sh --compile-only

generate: ## Regenerate the CRD and docs/reference
	cargo run --example crdgen

# Cargo tells sources apart by time, not by checkout, and would run another clone's newer build.
demo test test-lab soak bench bench-operator image image-programs generate: claim-build-folder
claim-build-folder:
	@mkdir -p "$(CARGO_TARGET_DIR)"
	@if [ "$$(cat "$(CARGO_TARGET_DIR)/checkout" 2>/dev/null)" != "$(CURDIR)" ]; then \
	  find . -name target -prune -o -name '*.rs' -exec touch {} + && \
	  echo "$(CURDIR)" >"$(CARGO_TARGET_DIR)/checkout"; \
	fi
