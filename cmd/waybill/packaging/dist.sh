#!/bin/sh
# Usage: dist.sh FOLDER VERSION OS/ARCH...
# Builds a static binary for each platform, a Debian package for each Linux one,
# shell completions and checksums. Run it from the top of the checkout.
set -eu
out=$1 version=$2
shift 2
here=cmd/waybill/packaging
export CGO_ENABLED=0
umask 022
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/out"

build() { go build -trimpath -buildvcs=false -ldflags "-s -w -X main.release=$version" -o "$1" ./cmd/waybill; }

build "$stage/native"
for shell in bash zsh fish; do
	"$stage/native" completion "$shell" >"$stage/out/waybill.$shell"
done

# debian ARCH BINARY
debian() {
	root=$stage/debian-$1
	put() { install -D -m "$1" "$2" "$root/$3"; }
	put 755 "$2" usr/bin/waybill
	put 755 "$here/debian/waybillctl" usr/sbin/waybillctl
	put 644 proxy/policy/starter.yaml etc/waybill/policy.yaml
	put 644 "$here/waybill.service" usr/lib/systemd/system/waybill.service
	put 644 "$here/waybill.socket" usr/lib/systemd/system/waybill.socket
	put 644 "$here/apparmor" usr/share/waybill/apparmor
	put 644 "$stage/out/waybill.bash" usr/share/bash-completion/completions/waybill
	put 644 "$stage/out/waybill.zsh" usr/share/zsh/vendor-completions/_waybill
	put 644 "$stage/out/waybill.fish" usr/share/fish/vendor_completions.d/waybill.fish
	for page in README.md docs/*.md; do
		put 644 "$page" "usr/share/doc/waybill/$page"
	done
	size=$(du -sk "$root" | cut -f1)
	for script in postinst prerm postrm; do
		put 755 "$here/debian/$script" "DEBIAN/$script"
	done
	echo /etc/waybill/policy.yaml >"$root/DEBIAN/conffiles"
	sed "s/@VERSION@/$version/; s/@ARCH@/$1/; s/@SIZE@/$size/" "$here/debian/control" >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$stage/out/waybill_${version}_$1.deb" >/dev/null
}

for platform; do
	os=${platform%/*} arch=${platform#*/}
	binary=$stage/out/waybill-$os-$arch
	(export GOOS="$os" GOARCH="$arch" && build "$binary")
	[ "$os" != linux ] || debian "$arch" "$binary"
done

(cd "$stage/out" && sha256sum waybill* >SHA256SUMS)
mkdir -p "$out"
mv -v "$stage"/out/* "$out" | sed 's/.* -> //'
