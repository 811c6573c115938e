# `make` builds into $(BUILD) without root. The README describes the other targets.
PREFIX ?= /usr/local
BUILD ?= build
CLANG ?= clang
# Ubuntu's bpftool on the PATH is a script, which fails unless the running kernel's tools are there.
BPFTOOL ?= $(firstword $(wildcard /usr/lib/linux-tools/*/bpftool) $(shell command -v bpftool) \
	/usr/sbin/bpftool)
# Each version formats and warns in its own way, so everybody lints with the same.
LINT_VERSION := 19

CFLAGS ?= -O2 -g
# The tests set this. A newer compiler's new warning must not stop a user's build.
WERROR ?=
WARNINGS := -Wall -Wextra $(WERROR) -Wshadow -Wformat=2 -Wno-format-nonliteral -Wvla \
	-Wstrict-prototypes -Wmissing-prototypes
LANGUAGE := -std=gnu17 -D_GNU_SOURCE -I. -isystem $(BUILD)
HARDENING := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
	-fstack-clash-protection -fPIE
LINKING := $(if $(STATIC),,-pie) -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
BPF_FLAGS := -target bpf -mcpu=v3 -std=gnu17 -O2 -g -Wall -Wextra $(WERROR) -I. \
	-fdebug-prefix-map=$(CURDIR)=.
LIBS := -lbpf -lldns -levent_extra -levent_core -ljson-c -lpsl -lidn2 -lunistring -lseccomp -lcap -lmnl -lmd \
	-lncursesw -ltinfo
# Debian 13 has llhttp as a library. Before that, node-llhttp has its source.
LLHTTP := $(if $(STATIC)$(wildcard /usr/include/llhttp.h),,$(wildcard /usr/share/llhttp/*.c))
LLHTTP_OBJECTS := $(LLHTTP:/usr/share/%.c=$(BUILD)/%.o)
LANGUAGE += $(if $(LLHTTP),-isystem /usr/share/include/llhttp)
LIBS += -lssl -lcrypto -lnghttp2 -lbrotlidec -lzstd -lz -lresolv -lslirp $(if $(LLHTTP),,-lllhttp)
# For packaging/dist.
LIBS += $(if $(STATIC),-lbrotlicommon -lelf -lz -lzstd -lglib-2.0 -lpcre2-8 -lsysprof-capture-4 -lm)

MAINS := $(wildcard */main.c)
DIRS := base protocol policies loader resolver broker compiler recorder truststore translator daemon \
	confine engines inspector runtime assess setup cli
SOURCES := $(filter-out $(MAINS),$(wildcard $(DIRS:=/*.c) $(DIRS:=/*/*.c)))
# Those that no user starts.
INTERNAL := $(patsubst %/main.c,$(BUILD)/postern-%,$(filter-out cli/% runtime/%,$(MAINS)))
PROGRAMS := $(BUILD)/postern $(BUILD)/postern-runc $(INTERNAL)
GENERATED := $(BUILD)/postern.skel.h $(BUILD)/presets.inc

# $(call archives,DIRS): one archive per directory, so a program links only what it calls.
# A directory calls only those after it.
archives = $(patsubst %,$(BUILD)/lib%.a,$(1) policies protocol base)
objects = $(patsubst %.c,$(BUILD)/$(1)/%.o,$(2))

.PHONY: all clean
.SUFFIXES:
.DELETE_ON_ERROR:
.SECONDARY:
.SECONDEXPANSION:

all: $(PROGRAMS)

$(BUILD)/postern: $(BUILD)/obj/cli/main.o $(call archives,cli setup assess engines confine loader) \
	$(LLHTTP_OBJECTS)
$(BUILD)/postern-daemon: $(BUILD)/obj/daemon/main.o $(call archives,daemon loader)
$(BUILD)/postern-resolver: $(BUILD)/obj/resolver/main.o $(call archives,resolver)
$(BUILD)/postern-runc: $(BUILD)/obj/runtime/main.o $(call archives,runtime engines confine)
$(BUILD)/postern-broker: $(BUILD)/obj/broker/main.o $(call archives,broker) $(LLHTTP_OBJECTS)
$(BUILD)/postern-compiler: $(BUILD)/obj/compiler/main.o $(call archives,compiler)
$(BUILD)/postern-recorder: $(BUILD)/obj/recorder/main.o $(call archives,recorder)
$(BUILD)/postern-truststore: $(BUILD)/obj/truststore/main.o $(call archives,truststore)
$(BUILD)/postern-translator: $(BUILD)/obj/translator/main.o $(call archives,translator)
$(BUILD)/postern-inspector: $(BUILD)/obj/inspector/main.o $(call archives,inspector engines confine) \
	$(LLHTTP_OBJECTS)
$(PROGRAMS): $(if $(STATIC),$(BUILD)/obj/packaging/static_accounts.o)
	$(CC) $(CFLAGS) $(LINKING) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/lib%.a: $$(call objects,obj,$$(filter $$*/$$(PERCENT),$(SOURCES)))
	@rm -f $@
	$(AR) rcs $@ $^
PERCENT := %

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(HARDENING) $(CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/llhttp/%.o: /usr/share/llhttp/%.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(CPPFLAGS) $(HARDENING) $(CFLAGS) -c -o $@ $<

# ---- The kernel programs ----

$(BUILD)/postern.bpf.o: bpf/postern.bpf.c $(wildcard bpf/*.h) vmlinux.h
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@.full $<
	$(BPFTOOL) gen object $@ $@.full

$(BUILD)/postern.skel.h: $(BUILD)/postern.bpf.o
	$(BPFTOOL) gen skeleton $< name postern_bpf > $@

$(foreach kind,obj instrumented,$(BUILD)/$(kind)/loader/kernel.o): $(BUILD)/postern.skel.h

# ---- The presets, as C strings. Their directory is a prerequisite so that a removal counts. ----

$(BUILD)/presets.inc: policies/presets/. $(sort $(wildcard policies/presets/*.txt))
	@mkdir -p $(@D)
	for file in $(filter %.txt,$^); do \
		echo "{\"$$(basename $$file .txt)\","; sed 's/[\\"]/\\&/g; s/.*/"&\\n"/' $$file; echo '},'; \
	done > $@

$(foreach kind,obj instrumented,$(BUILD)/$(kind)/policies/presets.o): $(BUILD)/presets.inc

# ---- One build under ASan and UBSan, for unit tests, fuzzers and the programs themselves ----

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/test_*.c))
# Their seeds are in tests/fuzz/corpus/NAME.
FUZZERS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/fuzz/fuzz_*.c))
SANITIZED := $(PROGRAMS:$(BUILD)/%=$(BUILD)/sanitized/%)
# For the fuzzers. Tracing comparisons too would slow the rest, so only `make fuzz` adds that.
COVERAGE := -fsanitize-coverage=inline-8bit-counters,pc-table

.PHONY: unit-tests fuzzers sanitized
unit-tests: $(UNIT_TESTS)
fuzzers: $(FUZZERS)
sanitized: $(SANITIZED)

$(BUILD)/instrumented/tests/unit/%.o $(BUILD)/instrumented/tests/lab/%.o: override COVERAGE :=
$(BUILD)/instrumented/tests/lab/%.o: SANITIZERS := -O1 -g
$(BUILD)/instrumented/%.o: %.c
	@mkdir -p $(@D)
	$(CLANG) $(LANGUAGE) $(WARNINGS) $(SANITIZERS) $(COVERAGE) -MD -MP -c -o $@ $<

$(BUILD)/instrumented/all.a: $(call objects,instrumented,$(SOURCES)) $(LLHTTP_OBJECTS)
	@rm -f $@
	$(AR) rcs $@ $^

$(BUILD)/tests/unit/%: $(BUILD)/instrumented/tests/unit/%.o $(BUILD)/instrumented/all.a
	@mkdir -p $(@D)
	$(CLANG) $(SANITIZERS) -Wl,--as-needed -o $@ $^ $(LIBS) -lcmocka -lbrotlienc

$(BUILD)/tests/fuzz/%: $(BUILD)/instrumented/tests/fuzz/%.o $(BUILD)/instrumented/all.a
	@mkdir -p $(@D)
	$(CLANG) $(SANITIZERS) -fsanitize=fuzzer -Wl,--as-needed -o $@ $^ $(LIBS)

# With these links, the directory can be the BUILD of a lab.
$(BUILD)/sanitized/sanitized:
	@mkdir -p $(@D)
	ln -sfn ../release $(@D)/release
	ln -sfn . $@

$(BUILD)/sanitized/postern: $(BUILD)/instrumented/cli/main.o
$(BUILD)/sanitized/postern-runc: $(BUILD)/instrumented/runtime/main.o
$(INTERNAL:$(BUILD)/%=$(BUILD)/sanitized/%): $(BUILD)/sanitized/postern-%: $(BUILD)/instrumented/%/main.o
$(SANITIZED): $(BUILD)/instrumented/tests/lab/sanitizers.o $(BUILD)/instrumented/all.a | $(BUILD)/sanitized/sanitized
	$(CLANG) $(SANITIZERS) -Wl,--as-needed,--wrap=seccomp_load,--wrap=setrlimit -o $@ \
		$(filter %.o,$^) $(filter %.a,$^) $(LIBS)

# ---- The lab: tests, lint, demo and benchmark ----

FUZZ_SECONDS ?= 300
END_TO_END := $(wildcard tests/e2e/test_*.py)
IN_PARALLEL = --no-print-directory --silent --jobs=$(shell nproc)
FOR_TESTS = $(IN_PARALLEL) WERROR=-Werror
# What sudo built stays its caller's, so that a plain `make` works afterwards; but not the roots
# of other releases, which root runs.
GIVE_BACK = [ -z "$$SUDO_UID" ] || find $(BUILD) -path $(BUILD)/hosts -prune -o \
	-exec chown --no-dereference "$$SUDO_UID:$$SUDO_GID" {} +

find_files = $(patsubst ./%,%,$(shell find . \( -name .git -o -name build -o -path ./$(BUILD) \
	-o -path './debian/*/*' \) -prune -o -type f \( $(1) \) -print))
scripts = $(shell grep -lE '^\#!.*$(1)$$' $(call find_files,-perm -u+x ! -name '*.py') /dev/null)
C_FILES := $(call find_files,-name '*.[ch]')
TIDIED := $(patsubst %.c,$(BUILD)/tidy/%.ok,$(filter %.c,$(C_FILES)))

export BUILD
# The releases that tests/e2e/test_upgrade.py upgrades from.
RELEASES := 52bd451 776695d

.PHONY: release
release: $(RELEASES:%=$(BUILD)/release/%/built)

$(BUILD)/release/%/built:
	rm -rf $(@D)
	mkdir -p $(@D)
	git -c safe.directory=$(CURDIR) archive --output=$(@D)/source.tar $*
	tar -xf $(@D)/source.tar -C $(@D) --exclude=tests
	$(MAKE) -C $(@D) BUILD=build CFLAGS=-O0 HARDENING=-fPIE WARNINGS= all
	touch $@

.PHONY: test test-sanitized test-kernels test-hosts fuzz demo picture bench lint lint-style

test:
	@tests/install-packages build lab lint fuzz test engines gitea java package bench
	@echo "Building and linting"
	@$(MAKE) $(FOR_TESTS) all release lint-style unit-tests fuzzers sanitized $(BUILD)/bench-load
	@$(GIVE_BACK)
	@tests/run $(UNIT_TESTS) $(FUZZERS) $(END_TO_END)

# The files that are left out look at the plain build, or make their own.
test-sanitized:
	@tests/install-packages build lab fuzz test engines gitea java
	@$(MAKE) $(FOR_TESTS) release sanitized
	@$(GIVE_BACK)
	@BUILD=$(BUILD)/sanitized tests/run \
		$(filter-out %/test_layout.py %/test_install.py %/test_bench.py,$(END_TO_END))

test-kernels:
	@tests/install-packages build lab test engines kernels
	@$(MAKE) $(FOR_TESTS) all release
	@tests/kernels/fetch 6.12
	@tests/run --kernels 6.1,6.12 tests/e2e/with_qemu.py; status=$$?; $(GIVE_BACK); exit $$status

# With SUITE=testing, only the engine tests run, and on that release.
test-hosts:
	@tests/install-packages build dist hosts
	@[ -n "$(SUITE)" ] || $(MAKE) --no-print-directory dist
	@tests/run $(if $(SUITE),tests/hosts/on-engines,$(wildcard tests/hosts/on-*))

fuzz:
	@tests/install-packages build lab fuzz
	@$(MAKE) $(FOR_TESTS) fuzzers BUILD=$(BUILD)/fuzz COVERAGE=-fsanitize=fuzzer-no-link
	@$(GIVE_BACK)
	@tests/run --fuzz-seconds $(FUZZ_SECONDS) $(FUZZERS:$(BUILD)/%=$(BUILD)/fuzz/%)

demo:
	@tests/install-packages build lab
	@$(MAKE) $(IN_PARALLEL) all
	@$(GIVE_BACK)
	@tests/lab/enter python3 -m lab.demo

picture:
	@tests/install-packages build lab test
	@$(MAKE) $(IN_PARALLEL) all
	@$(GIVE_BACK)
	@tests/lab/enter python3 -m lab.picture

$(BUILD)/bench-load: $(call objects,obj,$(wildcard tests/bench/*.c))
	$(CC) $(CFLAGS) $(LINKING) $(LDFLAGS) -o $@ $^ -lssl -lcrypto

# BENCH holds options, such as BENCH="--rows dns --rounds 2".
bench:
	@tests/install-packages build lab bench
	@$(MAKE) $(IN_PARALLEL) all $(BUILD)/bench-load
	@tests/lab/enter python3 -m bench $(BENCH); status=$$?; $(GIVE_BACK); exit $$status

lint: lint-style
	@$(MAKE) $(IN_PARALLEL) $(TIDIED)

lint-style:
	clang-format-$(LINT_VERSION) --dry-run --Werror $(C_FILES)
	shellcheck $(call scripts,sh) $(wildcard tests/hosts/*.sh tests/hosts/*/*.sh)
	flake8 . $(call scripts,python3)

$(BUILD)/tidy/%.ok: TIDY_FLAGS = $(LANGUAGE)
$(BUILD)/tidy/bpf/%.ok: TIDY_FLAGS = $(BPF_FLAGS)
$(BUILD)/tidy/loader/kernel.ok: $(GENERATED)
$(BUILD)/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy
	@mkdir -p $(@D)
	clang-tidy-$(LINT_VERSION) --quiet $< -- $(TIDY_FLAGS) >$@.log 2>&1 || { cat $@.log; exit 1; }
	@touch $@

# ---- Installing ----

UNITDIR ?= $(PREFIX)/lib/systemd/system
# The programs find each other by these relative places: see file_find_program().
BIN := $(DESTDIR)$(PREFIX)/bin
LIBEXEC := $(DESTDIR)$(PREFIX)/libexec/postern
MAN := $(DESTDIR)$(PREFIX)/share/man
COMPLETION := $(DESTDIR)$(PREFIX)/share/bash-completion/completions/postern
UNIT := $(DESTDIR)$(UNITDIR)/postern.service

.PHONY: install uninstall deb dist

install: all
	@$(GIVE_BACK)
	install -D -t $(BIN) $(BUILD)/postern $(BUILD)/postern-runc
	install -D -t $(LIBEXEC) $(INTERNAL)
	install -D -m 644 -t $(MAN)/man5 packaging/man/*.5
	install -D -m 644 -t $(MAN)/man8 packaging/man/*.8
	ln -sf postern.8 $(MAN)/man8/postern-runc.8
	install -D -m 644 packaging/completion.bash $(COMPLETION)
	sed 's|@BINDIR@|$(PREFIX)/bin|' packaging/postern.service.in | install -D -m 644 /dev/stdin $(UNIT)

uninstall:
	rm -f $(BIN)/postern $(BIN)/postern-runc $(COMPLETION) $(UNIT) \
		$(MAN)/man8/postern.8 $(MAN)/man8/postern-runc.8 \
		$(MAN)/man5/postern-policy.5 $(MAN)/man5/postern.conf.5
	rm -rf $(LIBEXEC)
	@echo "Running sandboxes stay confined until they end."

# Built from a copy, since the packaging tools write in and above the tree that they are given.
deb:
	rm -rf $(BUILD)/deb
	mkdir -p $(BUILD)/deb/source
	cp -r $(filter-out tests build $(firstword $(subst /, ,$(BUILD))),$(wildcard *)) \
		$(BUILD)/deb/source
	cd $(BUILD)/deb/source && env -u BUILD -u MAKEFLAGS dpkg-buildpackage --build=binary --no-sign
	@ls $(BUILD)/deb/postern_*.deb

dist:
	@tests/install-packages dist
	@packaging/dist x86_64 && packaging/dist aarch64; status=$$?; $(GIVE_BACK); exit $$status

clean:
	rm -rf $(BUILD)

-include $(shell find $(addprefix $(BUILD)/,obj instrumented) -name '*.d' 2>/dev/null)
