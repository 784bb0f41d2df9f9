# Installing, the source archive and the Debian package.

PREFIX ?= /usr/local
# zsh and dash leave the tilde of PREFIX=~/.local alone.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
BINDIR ?= $(PREFIX)/bin
LIBEXECDIR ?= $(PREFIX)/libexec
DATADIR ?= $(PREFIX)/share
ZSH_COMPLETIONS ?= $(DATADIR)/zsh/site-functions
STRIP ?= $(shell $(CC) -print-prog-name=strip)

BWRAP = $(LIBEXECDIR)/nsbox/bwrap
APPARMOR_PROFILE = $(DESTDIR)$(DATADIR)/nsbox/nsbox.apparmor

.PHONY: install install-strip install-compat install-apparmor uninstall dist deb

# So that `sudo make install` builds nothing, and leaves nothing of root's in $(BUILD).
all demo: reference

# Some callers resolve the path of bwrap before they run it, so a symlink to nsbox would not do.
# This program is the bubblewrap front end alone, whatever its name.
all: $(BUILD)/nsbox-bwrap
$(BUILD)/nsbox-bwrap: launcher/bwrap/bwrap.c $(filter-out %/bwrap.o,$(filter $(BUILD)/base/% \
		$(BUILD)/launcher/bwrap/% %/diagnosis.o,$(OBJECTS)))
	$(COMPILE) -Dbwrap_main=main -c -o $@.o $<
	$(call link_program,$@.o $(filter %.o,$^))

# Calls $(1) with each installed file, less the profile: its mode, its source and where it goes.
define each_installed_file
$(call $(1),755,$(BUILD)/nsbox,$(BINDIR)/nsbox)
$(call $(1),755,$(BUILD)/nsbox-bwrap,$(BWRAP))
$(call $(1),644,$(BUILD)/nsbox.1,$(DATADIR)/man/man1/nsbox.1)
$(call $(1),644,$(BUILD)/nsbox.ini.5,$(DATADIR)/man/man5/nsbox.ini.5)
$(call $(1),644,$(BUILD)/completion/nsbox,$(DATADIR)/bash-completion/completions/nsbox)
$(call $(1),644,$(BUILD)/completion/_nsbox,$(ZSH_COMPLETIONS)/_nsbox)
endef
install_file = install -D -m $(1) $(2) "$(DESTDIR)$(3)"
remove_file = rm -f "$(DESTDIR)$(3)"

install: all
	$(call each_installed_file,install_file)
	$(if $(WITH_TLS),$(call install_file,755,$(BUILD)/nsbox-tls,$(BINDIR)/nsbox-tls))
	install -D -m 644 -t "$(DESTDIR)$(DATADIR)/doc/nsbox" README.md
	install -D -m 644 -t "$(DESTDIR)$(DATADIR)/doc/nsbox/docs" docs/*.md
	install -D -m 644 -t "$(DESTDIR)$(DATADIR)/doc/nsbox/conf/examples" conf/examples/*
	install -D -m 644 launcher/packaging/nsbox.apparmor.in "$(APPARMOR_PROFILE)"
	sed -i 's|@BINDIR@|$(BINDIR)|; s|@BWRAP@|$(BWRAP)|' "$(APPARMOR_PROFILE)"

install-strip: install
	$(STRIP) $(if $(WITH_TLS),"$(DESTDIR)$(BINDIR)/nsbox-tls") "$(DESTDIR)$(BINDIR)/nsbox" "$(DESTDIR)$(BWRAP)"

# Only symlinks to nsbox's own programs are removed, so a real bwrap or socat is never replaced.
remove_compat_links = for link in "$(DESTDIR)$(BINDIR)/bwrap" "$(DESTDIR)$(BINDIR)/socat"; do \
	case "$$(readlink "$$link")" in nsbox | "$(BWRAP)") rm "$$link" || exit;; esac; done

install-compat: install
	$(remove_compat_links)
	ln -s "$(BWRAP)" "$(DESTDIR)$(BINDIR)/bwrap"; status=$$?; \
		ln -s nsbox "$(DESTDIR)$(BINDIR)/socat" && exit $$status

install-apparmor: install
	install -D -m 644 "$(APPARMOR_PROFILE)" "$(DESTDIR)/etc/apparmor.d/nsbox"
	$(if $(DESTDIR),,apparmor_parser -r /etc/apparmor.d/nsbox)

uninstall:
	$(call each_installed_file,remove_file)
	$(call remove_file,,,$(BINDIR)/nsbox-tls)
	$(remove_compat_links)
	! cmp -s "$(APPARMOR_PROFILE)" "$(DESTDIR)/etc/apparmor.d/nsbox" || \
		rm "$(DESTDIR)/etc/apparmor.d/nsbox"
	rm -rf "$(DESTDIR)$(DATADIR)/doc/nsbox" "$(DESTDIR)$(DATADIR)/nsbox" \
		"$(DESTDIR)$(LIBEXECDIR)/nsbox"

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=nsbox-$(VERSION)/ -o $(BUILD)/nsbox-$(VERSION).tar.gz HEAD

DEB_TREE = $(abspath $(BUILD))/deb
DEB_ARCHITECTURE = $(if $(filter aarch64%,$(shell $(CC) -dumpmachine)),arm64,amd64)
# An unpacked archive has no history, but its files bear the date of the commit.
SOURCE_DATE_EPOCH ?= $(shell test -e .git && git log -1 --format=%ct || stat -c %Y Makefile)

deb: all
	rm -rf "$(DEB_TREE)"
	$(MAKE) install-strip DESTDIR="$(DEB_TREE)" PREFIX=/usr \
		ZSH_COMPLETIONS=/usr/share/zsh/vendor-completions
	gzip -9n "$(DEB_TREE)"/usr/share/man/*/*
	install -d "$(DEB_TREE)/DEBIAN"
	sed -e 's/@VERSION@/$(VERSION)/' -e 's/@ARCHITECTURE@/$(DEB_ARCHITECTURE)/' \
		-e "s/@SIZE@/$$(du -sk --apparent-size "$(DEB_TREE)/usr" | cut -f1)/" \
		launcher/packaging/control.in >"$(DEB_TREE)/DEBIAN/control"
	chmod -R u=rwX,go=rX "$(DEB_TREE)"
	SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) dpkg-deb --root-owner-group --build "$(DEB_TREE)" $(BUILD)
