.PHONY: bench bench-fleet bench-guest bench-programs build demo demo-arm64 gpu-check gpu-check-folder unit test compat chaos e2e e2e-deploy e2e-reboots lint semver generate packages version image dist

TARGET = $(or $(CARGO_TARGET_DIR),target)
# IMAGE is the image's name. For `make dist`, it must have no tag.
IMAGE = devplugd

build: packages
	cargo build --locked --release -p devplugd

# After `make test`, ALSO=--tests spares a second build with other features.
demo: packages
	cargo build --locked --workspace --bins $(ALSO)
	@$(TARGET)/debug/demo

# This cross-builds the demo and the daemon, and runs them under emulation.
demo-arm64: packages
	tests/lab/packages lab
	tests/lab/arm64 demo

# PEERS="nvidia=PATH amd=PATH sriov=PATH generic=PATH" adds columns, and ONLY=start,idle picks benchmarks.
bench: bench-programs
	$(TARGET)/stand-in/bench $(if $(ONLY),--only $(ONLY)) devplugd=$(TARGET)/release/devplugd $(PEERS)

bench-guest: bench-programs
	tests/lab/guest-bench $(abspath $(TARGET))/stand-in/bench $(abspath $(TARGET))/release/devplugd

bench-programs: build
	tests/lab/packages lab
	cargo build --locked --profile stand-in -p devplug-bench

bench-fleet: packages
	tests/lab/packages lab
	tests/lab/fleet

GPU_CHECK = $(TARGET)/gpu-check
gpu-check: gpu-check-folder
	@$(GPU_CHECK)/gpu-check $(DRIVER_ROOT)

# The folder runs on another machine, which needs only NVIDIA's driver and a glibc as new as this one's.
gpu-check-folder: packages
	cargo build --locked --release -p devplugd -p devplug-testkit --bin devplugd --bin gpu-check \
		--no-default-features --features devplugd/nvidia
	install -D -t $(GPU_CHECK) $(TARGET)/release/devplugd $(TARGET)/release/gpu-check
	install -D -t $(GPU_CHECK)/lib $$(ldd $(GPU_CHECK)/devplugd | grep -oE '/[^ ]*/lib(udev|cap)\.so[^ ]*')

# This is the quick loop. It starts no daemon.
unit: packages
	cargo test --locked --workspace --lib --quiet

test: packages
	cargo test --locked --workspace

DAEMON_TESTS = cargo test --locked --workspace --test daemon --

# The chaos test runs again here, with the daemons of earlier releases taking part.
compat: packages
	releases=$$(tests/lab/releases) && RELEASES=$$releases $(DAEMON_TESTS) --include-ignored compat:: chaos::

CHAOS_SEEDS = 1 2 3 4 5
CHAOS_FAULTS = 2000
chaos: packages
	releases=$$(tests/lab/releases) && for seed in $(CHAOS_SEEDS); do \
		RELEASES=$$releases CHAOS_SEED=$$seed CHAOS_FAULTS=$(CHAOS_FAULTS) $(DAEMON_TESTS) --nocapture chaos:: || exit; \
	done

e2e: packages
	tests/lab/packages lab
	tests/lab/nvml-header
	tests/lab/e2e

e2e-deploy: packages
	tests/lab/packages lab
	tests/lab/packages images
	tests/lab/images build
	tests/lab/e2e deploy

# This reboots the guest REBOOTS times with the boot service, and as often without it.
REBOOTS = 20
e2e-reboots: build
	tests/lab/packages lab
	E2E_BINARY=$(abspath $(TARGET))/release/devplugd E2E_REBOOTS=$(REBOOTS) tests/lab/e2e reboot --include-ignored

# This target rewrites the files that are generated from others.
generate: packages
	cargo run --locked --quiet -p devplugd -- schema >deploy/config.schema.json
	cargo run --locked --quiet -p devplugd -- schema --markdown >docs/config-reference.md
	tests/lab/chart manifest >deploy/devplugd.yaml

lint: packages
	tests/lab/packages lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --test cluster --test deploy --test guest --test guest-node --test reboot --test soak -- -D warnings
	cargo clippy --locked --workspace --all-targets --no-default-features -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --locked --no-deps -p devplug-sdk
	shellcheck .ci/run deploy/release deploy/rootfs tests/lab/*
	tests/lab/workflows
	tests/lab/tool cargo-deny --locked check bans licenses sources
	tests/lab/tool promtool test rules tests/alerts.yaml
	tests/lab/chart

semver: packages
	tests/lab/semver

# The next targets are the steps of a release. A tag such as TAG=v0.1.0 must agree with the version.
version:
	@deploy/release version $(TAG)

image:
	tests/lab/packages images
	deploy/release image $(IMAGE) $(BUILD_ARGS)

dist:
	deploy/release dist $(IMAGE)

packages:
	@tests/lab/packages build

# Each fuzz target runs for FUZZ_SECONDS, and ONLY=wire picks one. Fuzzing needs a C++ compiler.
FUZZ_SECONDS ?= 600
.PHONY: fuzz
fuzz: packages
	FUZZ_SECONDS=$(FUZZ_SECONDS) tests/lab/fuzz run $(ONLY)
