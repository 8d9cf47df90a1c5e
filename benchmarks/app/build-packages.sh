#!/bin/sh
# Inside the root: build and test Debian packages from source, and print what came of it.
set -eu
export LC_ALL=C.UTF-8 DEB_BUILD_OPTIONS=parallel=2
for package; do
    rm -rf /build && mkdir /build && cd /build
    dpkg-source --extract /sources/"$package"_*.dsc source >/dev/null 2>&1
    (cd source && dpkg-buildpackage --build=binary --no-sign) >log 2>&1 || { tail -n 30 log >&2; exit 1; }
    # What automake, CTest and Perl's harness say of the tests. A package that ran none fails here.
    grep -oE '^# (TOTAL|PASS|FAIL): +[0-9]+|[0-9]+ tests failed out of [0-9]+|^Files=[0-9]+, Tests=[0-9]+|^Result: \w+' log
    sha256sum ./*.deb
done
